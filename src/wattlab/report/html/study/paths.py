"""The section on how the settings act."""

from wattlab.analysis.causal.results import CausalGraph, Stratum
from wattlab.report.causal import LIKELY, likely_edges, stratum_notes
from wattlab.report.html.limits import bullets, short, table
from wattlab.report.html.page import Block, Chart, Folded, Note
from wattlab.report.html.study.graph import graph_chart, node_name

_COMMAND = "wattlab causal"
_CAPTION = (
    f"Edges with a probability of {LIKELY} or more; point at one for its figure. A line without an "
    "arrowhead has no clear direction. Paths through mediators are hypotheses: only the settings "
    "were assigned."
)


def no_graph(reason: str) -> Note:
    advice = f" Those options belong to `{_COMMAND}`." if " --" in reason else ""
    return Note(f"No graph is drawn. {short(reason)}{advice}")


def graph_blocks(graph: CausalGraph, stratum: Stratum) -> list[Block]:
    paths = [
        f"{' → '.join(map(node_name, path.nodes))} (probability {path.probability:.2f})"
        for effect in stratum.effects
        for path in effect.paths[:1]
        if path.probability >= LIKELY
    ]
    edges = [
        [
            node_name(edge.source),
            node_name(edge.target),
            f"{edge.adjacency:.2f}",
            f"{edge.probability:.2f}",
            "changes with the prior" if edge.changes_with_prior else "",
        ]
        for edge in likely_edges(graph, stratum)
    ]
    header = ("from", "to", "either way", "this way", "")
    notes = [note for note in stratum_notes(stratum) if not note.startswith("Warning")]
    return [
        "The likeliest path from each setting to energy, where one is more likely than not:"
        if paths
        else "No path from a setting to energy is more likely than not.",
        *bullets(paths, _COMMAND),
        Chart(f"causal graph {stratum.name}", graph_chart(graph, stratum), _CAPTION),
        *map(Note, stratum.warnings),
        Folded(
            "Probabilities of the edges, and notes",
            [*table(header, edges, _COMMAND), *bullets(notes, _COMMAND)],
        ),
    ]
