"""The neurons of a table, and which of them are held out."""

from collections import Counter
from collections.abc import Sequence

from tomoloop.errors import TomoloopError
from tomoloop.io.morphologies import Listed, read_neuron_table
from tomoloop.settings.neurons import NeuronSettings, TableSettings
from tomoloop.tasks import groups


def listed_in(settings: TableSettings) -> list[Listed]:
    if settings.table is None:
        raise TomoloopError("Give a --table with the columns file and label.")
    return read_neuron_table(settings.table, settings.root)


def with_validation(
    listed: Sequence[Listed], settings: NeuronSettings
) -> tuple[list[Listed], list[bool]]:
    """These and any of --validation-table, and for each whether it is held out."""
    if not settings.validation_table:
        sources, labels = [one.group for one in listed], [one.label for one in listed]
        held = groups.hold_out(sources, settings.validation, settings.split_seed, labels)
        return list(listed), held
    others = read_neuron_table(settings.validation_table, settings.root)
    if both := {one.file.resolve() for one in listed} & {one.file.resolve() for one in others}:
        raise TomoloopError(
            f"{min(both)} is in --table and in --validation-table. Take it out of one."
        )
    return [*listed, *others], [False] * len(listed) + [True] * len(others)


def folds_of(listed: Sequence[Listed], count: int) -> list[str]:
    """The table's, or else each group, largest first, goes where its labels are rarest."""
    if all(one.fold for one in listed):
        of_group = {one.group: str(one.fold) for one in listed}
        if split := [one.group for one in listed if one.fold != of_group[one.group]]:
            raise TomoloopError(
                f"The group {split[0]} lies in several folds. Correct or remove the fold column."
            )
    else:
        of_group, filled = {}, [Counter[str]() for _ in range(count)]
        for group, _ in Counter(one.group for one in listed).most_common():
            labels = Counter(one.label for one in listed if one.group == group)
            costs = [(sum(fold[k] * n for k, n in labels.items()), fold.total()) for fold in filled]
            best = costs.index(min(costs))
            filled[best] += labels
            of_group[group] = str(best)
    if len(set(of_group.values())) < 2:
        raise TomoloopError("The table has one group or fold, and cross-validation needs several.")
    return [of_group[one.group] for one in listed]
