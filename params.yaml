data:
  path: data/examples/fruit.yaml  # a table, or a recipe for an example data set
  test: null       # a table of given test rows
  label: label
  id: null         # default: the row's number
  weight: null     # sampling weights
  group: null      # rows that belong together, such as one patient's
  drop: []
  keep: []         # columns to use although they look like ids
  missing: []      # values that mean "none", such as -999
  categorical: []  # number-coded columns to treat as categories
  case: null       # labels that differ only in letter case: merge or keep
  encoding: utf-8
  decimal: null    # "." or ",", for a file that leaves it in doubt
  dates: null      # day-first, month-first or year-first, likewise
  sheet: null      # of a workbook with several tables
  top_k: null      # k: also measure top-k accuracy
  ordinal: false   # also measure quadratic kappa and mean absolute error
  classes: []      # their order, if it is not numeric
split:
  test_size: 0.25  # 0: train and evaluate on all rows, and the report says so
  folds: null      # k: every row gets an out-of-fold prediction
  time: null       # a column: the latest rows are the test rows
  seed: 0
  duplicates: null # rows with equal features: together or independent
train:
  model: logistic  # softmax, svm, random_forest, gradient_boosting, or an estimator's import path
  strategy: ova    # native: the estimator's own multiclass handling
  C: 1.0           # null: no penalty
  solver: lbfgs    # gd: plain gradient descent, with learning_rate and iterations
  learning_rate: 0.1
  iterations: 1000
  runs: 1          # seeds to train with, on one split
  options: {}      # passed to the estimator
predict:
  normalize: true  # one-vs-all probabilities scaled to sum to 1
roc:
  level: 0.95
  max_fpr: 0.1
  specificity: 0.9
report:
  by: []           # columns to slice by
check:
  baseline: baseline/predictions.parquet
  predictions: null  # your own pipeline's output: a file, or a pattern with one run in each file
  columns: null    # its column settings, such as {label: species}; default: those under data
  runs: 5          # seeds that a stochastic learner gets for the baseline, and to confirm a failure
  margin: 0.005
  alpha: 0.01
  min_auc: null
  metrics: {accuracy: 0.01, recall: 0.05, log_loss: 10%}  # margins beside the AUCs'; {} for none
  by: null         # columns whose values are each checked; default: report.by
  require: not-worse  # non-inferior: macro AUC's interval clears the margin; better: it clears 0
  max_lost: 0.01   # the fraction of the baseline's rows that may be missing and not replaced
scheduler: null    # a Dask scheduler's address; changing it re-runs nothing
