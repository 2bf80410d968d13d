"""Draws a chart from a run's figures."""

from matplotlib import pyplot

_PANELS = {
    "storm_real": "Storm in a real app: attempts a second",
    "slow_io": "50 ms handler: calls a second",
}


def draw(results, path):
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"}
    figure, panels = pyplot.subplots(1, len(_PANELS), figsize=(10, 2.4), layout="constrained")
    for panel, (workload, title) in zip(panels, _PANELS.items(), strict=True):
        rates = {name: next(iter(figures.values())) for name, figures in results[workload].items()}
        names = sorted(rates, key=rates.get)
        colours = ["#2563eb" if "kafka-retry" in name else "#9ca3af" for name in names]
        bars = panel.barh(names, [rates[name] for name in names], color=colours)
        panel.bar_label(bars, fmt="{:,.0f}", padding=4)
        panel.set_title(title, loc="left", fontsize=11)
        panel.set(xticks=[], frame_on=False, xmargin=0.2)
        panel.tick_params(length=0)
    figure.savefig(path, metadata={"Date": None})
