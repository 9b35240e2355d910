# scikit-learn's make_classification, standardised.
kind: classification
rows: 500
classes: 3
features: 2
informative: 2
redundant: 0
clusters_per_class: 1
separation: 1.0
seed: 42
