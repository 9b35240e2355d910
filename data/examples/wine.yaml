# 178 wines of three cultivars, as shipped with scikit-learn.
kind: wine
