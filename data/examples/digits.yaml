# 1,797 handwritten digits of 8 × 8 pixels, as shipped with scikit-learn.
kind: digits
