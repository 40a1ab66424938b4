"""All the paths through one model, and what is done and said about the sides that the file does not hold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Generic

from onnxscript_ops._interface import Capture, Captured, Export, Host, PathFile, Subject, announce_guards, first_line

from .assumptions import guard_assumptions
from .cases import count_cases
from .links import Links
from .loops import check_loops
from .lost_numbers import guard_lost_numbers
from .run import Run
from .runner import LIKELY_A_CHECK, Runner
from .search import Search, find_paths
from .strangers import check_strangers
from .switches import find_switched_paths
from .tree import Branch, Gap, Guard, Path, Side, Stretch, pruned

if TYPE_CHECKING:
    import onnx_ir as ir

    from .join import Join

_PLACES_SHOWN = 3
_QUESTION = "aten::is_nonzero"  # as the report calls a Python condition


def explore(subject: Subject, capture: Callable[[Run], Captured], export: Export, host: Host) -> Paths[Captured]:
    """Capture the example and, if Python has asked or taken anything that can vary, the model's other paths."""
    links = Links()
    try:
        while True:
            runner = Runner(subject, capture, links, export)
            try:
                paths = _explore_once(runner, links, export, host)
            except BaseException:  # another attempt may follow, and must find the model as it was
                runner.undo_the_example()
                raise
            if paths is not None:
                return paths
            runner.undo_the_example()
    finally:
        links.undo()


def _explore_once(runner: Runner[Captured], links: Links, export: Export, host: Host) -> Paths[Captured] | None:
    """None if it has to start again, with links or branches that may spare a guard."""
    runner.start()
    run = runner.example.run
    has_open_questions = any(question.is_open for question in run.questions)
    if not (has_open_questions or run.lost_numbers or run.assumptions or run.loops):
        runner.check_signs([])
        check_strangers([runner.example], pruned(runner.example, {}), runner, export)
        export.doubt_about_vectors = runner.vector_trials([]).doubt_at
        return Paths(runner.example, runner.example, export, host)
    with runner.restoring():
        check_loops([runner.example], runner)  # which may spare the search
        search = find_paths(runner)
        if search.is_cut_short and links.compare_whole_shapes(search.places_on_sizes()):
            return None
        if _link_type_tests(search.paths, links):
            return None
        _examine(search.paths, search.tree, runner, export)
        loud = _loud_guards(search.tree)
        if loud and (links.grant_wishes() or links.branch_on_chunks(guard.where for guard in loud)):
            return None
        if loud and links.branch_on_cases(count_cases(search.paths, pruned(search.tree, {}), runner)):
            return None
        export.doubt_about_vectors = runner.vector_trials(search.paths).doubt_at
        paths = Paths(search.tree, runner.example, export, host)
        if search.is_cut_short:
            paths.switched = _with_switches(search, runner, export)
        if paths.has_only_checks:
            paths.example = runner.with_checks_assumed()
    return paths


def _link_type_tests(found: Sequence[Path], links: Links) -> bool:
    """Those that only other paths make. Returns whether that is new for one of them."""
    are_new = [links.note_a_side(frame) for path in found for frame in path.run.own_type_tests().values()]
    return any(are_new)


def _examine(found: Sequence[Path], tree: Side, runner: Runner, export: Export) -> None:
    """Try what these paths take for granted, and give them the guards that they need."""
    check_loops([path for path in found if not _are_alike(path, runner.example)], runner)
    runner.check_signs(found)
    kept = pruned(tree, {})
    check_strangers(found, kept, runner, export)
    guard_lost_numbers(found, kept, runner)
    guard_assumptions(found, kept, runner)
    _drop_paths_with_other_conditions(found, kept)


def _drop_paths_with_other_conditions(found: Sequence[Path], kept: Stretch) -> None:
    """At other sizes a guarded number is another, and so may be a condition. The file tests each in only one way."""
    loud = [guard for path in found for guard in path.guards if not guard.gap.is_quiet]
    if not loud:
        return
    for path in found:
        if path.run.changed_questions & kept.tested_on(path):
            path.gap = loud[0].gap


def _with_switches(search: Search, runner: Runner, export: Export) -> Stretch | None:
    """All that the file would hold, if the branches that were too many are switches."""
    shorter = find_switched_paths(search, runner)
    if shorter is None:
        return None
    flips = [flip for path in shorter.paths for flip in path.flips]
    _examine([*shorter.paths, *flips], shorter.tree, runner, export)
    for path in shorter.paths:
        tests = {guard.test for guard in path.guards}
        if any(guard.test not in tests for flip in path.flips for guard in flip.guards):
            return None
    return pruned(shorter.tree, {})


def _loud_guards(tree: Side) -> list[Guard]:
    stretches = pruned(tree, {}).stretches()
    return [guard for stretch in stretches for guard in stretch.guards if not guard.gap.is_quiet]


def _are_alike(first: Path, second: Path) -> bool:
    return first.capture.identity == second.capture.identity and first.run.loops == second.run.loops


class Paths(Generic[Captured]):
    def __init__(self, tree: Side, example: Path[Captured], export: Export, host: Host) -> None:
        self._tree = tree
        self._example = example
        self._export = export
        self._host = host
        self._kept = pruned(tree, {})
        self.switched: Stretch | None = None  # which is better than the tree, if its changes add up
        self.example = example.capture
        has_guards = bool(self._kept.guards) and export.settings.strict
        # On its way through the join, a trace has its Loops cut out.
        self.must_be_joined = has_guards or isinstance(self._kept.end, Branch) or example.run.loops is not None
        if not self.must_be_joined:
            self._announce()

    @property
    def has_only_checks(self) -> bool:
        """A condition on a size that only logs is none, and torch.export must not take its answer for granted."""
        if self._kept.guards or isinstance(self._kept.end, Branch):
            return False
        on_sizes = (each for each in self._example.run.questions if each.is_open and each.is_on_sizes)
        return all((each.test, each.answer) in self._kept.enforced for each in on_sizes)

    def conditions_of(self, capture: Capture) -> set[int]:
        """The numbers of the questions whose conditions the file needs from this capture."""
        if not self.must_be_joined:
            return set()
        for whole in filter(None, (self._kept, self.switched)):
            for path in whole.paths():
                if path.capture is capture:
                    return self._tested_on(path, whole)
                for variant in path.variants:
                    if variant.path.capture is capture:
                        return {variant.numbers[each] for each in self._tested_on(path, whole) & variant.numbers.keys()}
        return set()

    def _tested_on(self, path: Path, whole: Stretch) -> set[int]:
        return whole.tested_on(path, with_guards=self._export.settings.strict)

    def join(self, convert: Callable[[Captured], PathFile]) -> ir.Model:
        """Convert each path and merge them. A path that cannot be converted gets a guard in its place."""
        from .join import Join  # onnx-ir takes a second to import

        join = Join(self._export)
        lost = dict[Path, Gap]()
        join.add(self._example, convert(self._example.capture))
        if self.switched and self._add_switched(join, self.switched, convert):
            self._kept = self.switched
        while path := next((each for each in self._kept.paths() if each not in join), None):
            gap = self._add_side(join, path, convert)
            if gap:
                lost[path] = gap
                self._kept = pruned(self._tree, lost)
        self._announce()
        return join.model(self._kept)

    def _add_switched(self, join: Join, whole: Stretch, convert: Callable[[Captured], PathFile]) -> bool:
        """Returns whether every path and variant could be converted, and the changes add up."""
        for path in whole.paths():
            variants = [variant.path for variant in path.variants]
            if any(self._add_side(join, each, convert) for each in (path, *variants)):
                return False
            if not join.compose(path, self._tested_on(path, whole)):
                return False
        return True

    def give_up(self, cause: str, way_out: str) -> None:
        places = [guard.where for guard in self._kept.guards]
        if isinstance(self._kept.end, Branch):
            places.append(self._kept.end.stack.where)
        self._export.refuse_if_strict(f"The branch in {places[0]} cannot be exported: {cause}. {way_out}.")
        self._pass_on([])

    def _add_side(self, join: Join, path: Path[Captured], convert: Callable[[Captured], PathFile]) -> Gap | None:
        self._export.start_another_path()
        try:
            join.add(path, convert(path.capture))
        except Exception as error:
            planned = path.run.plan.questions
            if planned and planned[-1].is_an_operators:
                return LIKELY_A_CHECK
            return Gap(f"that side cannot be exported ({first_line(error)})", "Use the other exporter")
        return None

    def _announce(self) -> None:
        """Tell the user of the fixes, warnings and guards of the paths that are kept."""
        self._pass_on([each for path in self._kept.paths() for each in (path, *path.flips)])
        guards: list[Guard] = []
        for stretch in self._kept.stretches():
            guards += stretch.guards
        self._report(self._kept, guards)
        if guards:
            self._tell_of_guards(guards)

    def _pass_on(self, paths: Sequence[Path]) -> None:
        """What was found while the example and these ran. A fix that several of them share is in the file once."""
        earlier: set[tuple[str, str, str]] = set()
        for path in dict.fromkeys([self._example, *paths]):
            for fix in path.run.fixes:
                if fix not in earlier:
                    self._host.on_fix(*fix)
            earlier.update(path.run.fixes)
            for message in path.run.warnings:
                self._export.warn_once(message, message)

    def _report(self, kept: Stretch, guards: Sequence[Guard]) -> None:
        stretches = list(kept.stretches())
        forks = [each.end.stack for each in stretches if isinstance(each.end, Branch)]
        switches = [stack for path in kept.paths() for stack in path.run.plan.favoured_answers]
        places = {
            "a Python branch becomes an If": [stack.where for stack in (*forks, *switches)],
            "a branch that only raises is left out": [where for each in stretches for where in each.checks],
            "a guard stops the inputs that the file cannot serve": [
                guard.where for guard in guards if self._export.settings.strict
            ],
        }
        for reason, wheres in places.items():
            for where in dict.fromkeys(wheres):
                self._host.on_fix(_QUESTION, reason, where)

    def _tell_of_guards(self, guards: Sequence[Guard]) -> None:
        """One message for all the guards. It explains the first, and lists the places of the others."""
        loud = [guard for guard in guards if not guard.gap.is_quiet]
        first = (loud or guards)[0]
        others = [where for where in dict.fromkeys(guard.where for guard in loud) if where != first.where]
        if first.gap.is_about_a_number:
            missing = f"In {first.where}, {first.gap.cause}, so the file holds only the example's."
        else:
            missing = f"The branch in {first.where} has a side that the file lacks: {first.gap.cause}."
        if others:
            missing += f" More is missing in {_listed(others)}."
        announce_guards(self._export, missing, first.gap.way_out, is_quiet=not loud)


def _listed(places: Sequence[str]) -> str:
    if len(places) > _PLACES_SHOWN:
        more = f" and {len(places) - _PLACES_SHOWN} more"
    else:
        more = ""
    return ", ".join(places[:_PLACES_SHOWN]) + more
