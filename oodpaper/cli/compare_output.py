"""What `oodpaper compare` leaves behind: saved detectors, CSV files and the report."""

import argparse
import shlex
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from oodpaper.classifier.foreign import Foreign
from oodpaper.cli.compare_steps import Folders
from oodpaper.cli.outputs import OutputFolder, detector_files
from oodpaper.cli.short_paths import ShortPaths
from oodpaper.comparison.choice import Caught, Choice, choose
from oodpaper.comparison.result import Comparison
from oodpaper.comparison.stand_ins import MISTAKES
from oodpaper.datasets.image_files import class_folder
from oodpaper.detectors import Detector
from oodpaper.report.spreadsheets import as_csv, path_cell, printable
from oodpaper.system.storage import write_bytes


def write_results(
    result: Comparison,
    caught: Caught | None,
    folders: Folders,
    options: argparse.Namespace,
    output: OutputFolder,
    facts: Mapping[str, str],
    cautions: Sequence[str],
) -> tuple[Choice, list[str]]:
    """Write the detectors, the CSV files and the report.

    Returns the detector to use, and the commands that deploy it.
    """
    from oodpaper.report.comparison_page import comparison_page  # it loads matplotlib

    test, shorten = folders.test, ShortPaths.typed_in(options)
    summary = result.overall.merge(result.costs(test))
    tables = {
        "metrics": result.table,
        "differences": result.differences,
        "scores": _scores_by_file(result, folders, shorten),
        "tuning": result.tuning,
    }
    if caught:
        summary = summary.set_index("detector").join(caught.overall, how="right").reset_index()
        classes = [printable(class_folder(file, test.folder) or "") for file in test.files]
        tables["false_alarms"] = result.false_alarms(classes if all(classes) else None)
    with output.writing() as draft:
        saved = {}
        for name, file in detector_files(result.detectors if caught else []).items():
            try:
                result.detectors[name].save(draft / file)
                saved[name] = str(options.output / file)
            except TypeError as error:  # a user's class with state that the format cannot hold
                warnings.warn(str(error), stacklevel=1)
        promises = [result.detectors[name].calibration for name in summary["detector"]]
        summary["threshold"] = [promise.threshold if promise else np.nan for promise in promises]
        summary["file"] = [path_cell(shorten(saved.get(n, ""))) for n in summary["detector"]]
        for name, table in (tables | {"detectors": summary}).items():
            if table is not None:
                write_bytes(draft / f"{name}.csv", as_csv(table))

        choice = choose(result, caught, list(saved))
        chosen = result.detectors[choice.detector]
        commands = _commands(chosen, saved[choice.detector], options) if saved else []
        page = comparison_page(
            result,
            test.files,
            {name: images.files for name, images in folders.ood.items()},
            {shorten(name): shorten(fact) for name, fact in facts.items()},
            list(map(shorten, cautions)),
            summary,
            tables.get("false_alarms"),
            choice,
            [shlex.join(map(shorten, command)) for command in commands],
        )
        write_bytes(draft / "report.html", page)
    return choice, list(map(shlex.join, commands))


def _scores_by_file(result: Comparison, folders: Folders, shorten: ShortPaths) -> pd.DataFrame:
    """A corrupted image goes by its original's file. Wrong predictions get no second row."""
    parts = []
    for ood in ["", *(name for name in result.table["ood"].unique() if name != MISTAKES)]:
        columns = {
            "file": [path_cell(shorten(f)) for f in folders.ood.get(ood, folders.test).files],
            "ood": ood,
        }
        for name, inside in result.id_scores.items():
            column = f"{name} (detector)" if name in ("file", "ood") else name
            columns[column] = result.ood_scores[name].get(ood, inside)  # type: ignore[assignment]
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts)


def _commands(detector: Detector, file: str, options: argparse.Namespace) -> list[list[str]]:
    given = ["--model", options.model]
    given += ["--weights", path_cell(str(options.weights))] if options.weights else []
    for word in map(str.strip, ",".join(options.detectors or []).split(",")):
        if word.endswith(f":{type(detector).__name__}") and word not in given:
            given += ["--detector-class", word]
    file = path_cell(file)
    commands = [["score", file, "NEW_IMAGES", *given]]
    if not detector.epsilon and detector.model and not isinstance(detector.model.net, Foreign):
        commands.append(["onnx", file, *given, "--output", "detector.onnx"])
    return [["oodpaper", *command] for command in commands]
