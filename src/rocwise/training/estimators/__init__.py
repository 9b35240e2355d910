"""scikit-learn estimators: the two that rocwise provides, and any that train.model names."""
