"""The display names of metrics."""

_DISPLAY_NAME_OVERRIDES = {"macro_auc": "Macro AUC"}


def format_metric_name(key: str) -> str:
    """Return the display name of the metric `key`, such as "Image to text R@5"."""
    default_name = key.replace("_", " ").capitalize().replace("recall at ", "R@")
    return _DISPLAY_NAME_OVERRIDES.get(key, default_name)
