# DVC does not follow imports, so each stage lists the packages that it runs.
# Nor does it see installed libraries, so train_ova lists the file that pins scikit-learn.
stages:
  make_data:
    cmd: python stages/make_data.py
    deps:
      - ${data.path}
      - stages/make_data.py
      - src/rocwise/__init__.py
      - src/rocwise/core
      - src/rocwise/io
      - src/rocwise/pipeline/stages.py
      - src/rocwise/report/messages.py
      - src/rocwise/training
    params: [data, split.time]
    outs: [data/dataset.parquet]

  split_labels:
    cmd: python stages/split_labels.py
    deps:
      - data/dataset.parquet
      - stages/split_labels.py
      - src/rocwise/__init__.py
      - src/rocwise/core
      - src/rocwise/io
      - src/rocwise/pipeline/stages.py
      - src/rocwise/report/messages.py
      - src/rocwise/training
    params: [split]
    outs: [data/labels.parquet]

  train_ova:
    cmd: python stages/train_ova.py
    deps:
      - data/dataset.parquet
      - data/labels.parquet
      - constraints.txt
      - stages/train_ova.py
      - src/rocwise/__init__.py
      - src/rocwise/core
      - src/rocwise/io
      - src/rocwise/pipeline/stages.py
      - src/rocwise/report/messages.py
      - src/rocwise/training
    params: [train, split.seed]
    outs: [models/ova]

  predict:
    cmd: python stages/predict.py
    deps:
      - data/dataset.parquet
      - data/labels.parquet
      - models/ova
      - stages/predict.py
      - src/rocwise/__init__.py
      - src/rocwise/core
      - src/rocwise/io
      - src/rocwise/pipeline/stages.py
      - src/rocwise/report/messages.py
      - src/rocwise/training
    params: [predict, train.model, report.by]
    outs: [data/predictions.parquet]

  roc_ovr:
    cmd: python stages/roc_ovr.py
    deps:
      - data/predictions.parquet
      - stages/roc_ovr.py
      - src/rocwise/__init__.py
      - src/rocwise/core
      - src/rocwise/evaluation
      - src/rocwise/io
      - src/rocwise/metrics
      - src/rocwise/pipeline/roc_stages.py
      - src/rocwise/pipeline/stages.py
      - src/rocwise/report/messages.py
      - src/rocwise/stats
    params: [roc]
    outs: [data/ovr.parquet, data/ovr_curves.parquet, data/ovr_plot.json]
    metrics:
      - metrics/ovr.json: {cache: false}

  roc_ovo:
    cmd: python stages/roc_ovo.py
    deps:
      - data/predictions.parquet
      - stages/roc_ovo.py
      - src/rocwise/__init__.py
      - src/rocwise/core
      - src/rocwise/evaluation
      - src/rocwise/io
      - src/rocwise/metrics
      - src/rocwise/pipeline/roc_stages.py
      - src/rocwise/pipeline/stages.py
      - src/rocwise/report/messages.py
      - src/rocwise/stats
    params: [roc]
    outs:
      - data/ovo.parquet
      - data/ovo_curves.parquet
      - metrics/pairs.json: {cache: false}  # too many columns for `dvc exp show`
    metrics:
      - metrics/ovo.json: {cache: false}

  report:
    cmd: python stages/report.py
    deps:
      - data/dataset.parquet
      - data/labels.parquet
      - models/ova
      - data/predictions.parquet
      - data/ovr.parquet
      - data/ovo.parquet
      - stages/report.py
      - src/rocwise/__init__.py
      - src/rocwise/core
      - src/rocwise/evaluation
      - src/rocwise/io
      - src/rocwise/metrics
      - src/rocwise/pipeline/renderer.py
      - src/rocwise/pipeline/report_stage.py
      - src/rocwise/pipeline/roc_stages.py
      - src/rocwise/pipeline/stages.py
      - src/rocwise/report
      - src/rocwise/stats
      - src/rocwise/training
    params: [data, split, train, predict, roc, report]
    outs: [reports/index.html, reports/summary.md, reports/figures]

params:
  - data/examples/fruit.yaml

plots:
  - roc:
      template: plots/roc.json
      title: Each class against the rest
      x: fpr
      y: {data/ovr_plot.json: tpr}
      x_label: False positive rate
      y_label: True positive rate
