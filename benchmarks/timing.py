"""Timing and tables for the benchmarks."""

import time


def measure_min_time(repeat_count, function):
    """Call `function` `repeat_count` times. Return the minimum seconds and the last result."""
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start)
    return min(durations), result


def print_table(title, header, rows):
    """Print a Markdown table with `title` and `header`, flushing each of `rows` as it arrives."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        fields = (f"{value:.3g}" if isinstance(value, float) else str(value) for value in row)
        print(f"| {' | '.join(fields)} |", flush=True)


def format_ratio(numerator, denominator):
    """Return `numerator` / `denominator` as text, such as "2.5×"."""
    return f"{numerator / denominator:.1f}×"


def format_percentages(*fractions):
    """Return each of `fractions` in percent, as text."""
    return [f"{100 * fraction:.1f}" for fraction in fractions]
