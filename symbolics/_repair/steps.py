"""What is done to a file between reading and writing it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx
import onnx_ir as ir

from onnxscript_ops._interface import Export, UnsupportedError

from .._finish import check_file
from .._finish.file import File, bodies, survey_of
from .._finish.functions import inline_functions_that_draw
from .._finish.late_opsets import warn_of_a_late_opset
from .._finish.passes import finish_draws
from .._finish.protos import Survey
from .._finish.record import Record, keys_of_records, read_records
from .._finish.recorded import Misfit, RecordedDraws
from .._finish.rewrites import needed_rewrites
from .._report import Fix, Report
from . import opsets
from .foreign_draws import adopt_draws, drawing_nodes, is_a_kept_dropout, is_standard
from .reopening import reopen_draws
from .shelf import Shelf


def repaired(
    proto: onnx.ModelProto, folder: Path, export: Export, report: Report, order: Sequence[str] = ()
) -> onnx.ModelProto | None:
    """None if nothing needs to change. `proto` is used up, and `folder` has its external weights.

    Draws without a record are numbered in the file's order, unless `order` has the names of their values.
    """
    opsets.spell_the_default_domain_as_empty(proto)
    shelf = Shelf(proto)
    opsets.raise_an_old_opset(proto)
    model = ir.serde.deserialize_model(proto)
    model.graph.sort()  # ONNX Runtime's float16 converter puts its casts last
    ir.external_data.set_base_dir(model.graph, folder)

    file = File(model, export)
    records = _readable_records(model)
    recorded = _recorded_draws(file, records)
    inline_functions_that_draw(file)
    _give_values_their_own_names(file)
    file.survey = survey = survey_of(model)
    survey.is_a_draft = True
    rewrites = needed_rewrites(survey, export)

    _repair_draws(file, records, recorded, report, order)
    for rewrite, names in rewrites.items():
        nodes = file.nodes_that_make(names)
        rewrite.apply(file, names)
        if file.has_changed:
            for node in nodes:
                report.add(Fix(node.op_type, rewrite.reason, node.name or ""))

    if file.has_changed:
        file.tidy()
        survey = survey_of(model)
    shelf.put_back_types(survey.outline)
    check_file(Survey(survey.outline), export)
    if not file.has_changed:
        return None
    result = ir.serde.serialize_model(model)
    shelf.put_back(result)
    return result


def _readable_records(model: ir.Model) -> list[Record]:
    """Without one, each random node counts as a draw, which is right too."""
    try:
        return read_records(model.metadata_props)
    except ValueError:
        return []


def _recorded_draws(file: File, records: list[Record]) -> RecordedDraws | None:
    """None unless the file draws from the runtime's generator, and is still as its record says."""
    if len(records) != 1 or records[0].noise != "runtime":
        return None
    try:
        return RecordedDraws(file, records[0].entries)
    except Misfit:
        return None


def _give_values_their_own_names(file: File) -> None:
    """Two bodies or functions may use one name, and types are looked up by name."""
    taken: set[str | None] = set()
    for graph in _graphs(file.model):
        made = (value for node in graph for value in node.outputs)
        for value in dict.fromkeys([*graph.inputs, *graph.initializers.values(), *made]):
            while value.name and value.name in taken:
                value.name = file.new_name(value.name)
            taken.add(value.name)


def _graphs(model: ir.Model) -> Iterator[ir.Graph]:
    """The main graph first, so that its names stay."""
    pending = [model.graph, *(function.graph for function in model.functions.values())]
    for graph in pending:
        yield graph
        pending += [body for node in graph for body in bodies(node)]


def _repair_draws(
    file: File, records: list[Record], recorded: RecordedDraws | None, report: Report, order: Sequence[str]
) -> None:
    """Finish the draws as the settings ask, unless the file's record shows that this has been done."""
    settings = file.export.settings
    nodes = drawing_nodes(file)
    if not nodes:
        _refuse_another_mode(file, records)
        return
    if recorded is not None:
        if records[0].was_made_with(settings) and _is_intact(file, recorded, nodes):
            warn_of_a_late_opset(file)
            return
        reopen_draws(file, recorded)
    adopt_draws(file, order)
    for key in keys_of_records(file.model.metadata_props):
        del file.model.metadata_props[key]
    finish_draws(file)
    if file.has_changed:
        for site in file.export.sites:
            if site.operator:
                report.add(Fix(site.operator, _what_draws_get(file), site.where))


def _is_intact(file: File, recorded: RecordedDraws, nodes: list[ir.Node]) -> bool:
    """Whether no tool has converted its draws or added others."""
    makers = {node for value in recorded.values.values() for node in recorded.makers_of(value)}
    draws = [node for node in nodes if not is_a_kept_dropout(file, node)]
    return all(is_standard(file, node) and (node in makers or "seed" in node.attributes) for node in draws)


def _refuse_another_mode(file: File, records: list[Record]) -> None:
    """A file that takes its noise from the request has no draws left to change."""
    settings = file.export.settings
    for record in records:
        # The form for either runtime serves ONNX Runtime too.
        suits_the_target = record.noise == "inputs" or settings.runtime is None or record.target == settings.target
        if record.noise != "runtime" and (record.noise != settings.noise or not suits_the_target):
            raise UnsupportedError(
                f"The file already has noise={record.noise!r} for target={record.target!r}, which cannot be changed. "
                "Repair the file that it was made from, or pass those settings."
            )


def _what_draws_get(file: File) -> str:
    """The reason that the report gives for each draw."""
    settings = file.export.settings
    if settings.noise == "seed":
        return "its noise is computed from the input noise_seed"
    if settings.noise == "inputs":
        return "its noise is an input"
    if settings.seed is not None:
        return "it gets a seed of its own"
    return "it is made to load, and to stay fresh and independent"
