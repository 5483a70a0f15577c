"""What `oodpaper compare` leaves behind: saved detectors, CSV files and the report."""

import argparse
import shlex
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from oodpaper.classifier.foreign import Foreign
from oodpaper.cli.compare_steps import Folders
from oodpaper.cli.output_folder import OutputFolder
from oodpaper.comparison.result import Comparison, leaders
from oodpaper.comparison.stand_ins import MISTAKES
from oodpaper.datasets.image_files import class_folder
from oodpaper.detectors import Detector
from oodpaper.report.spreadsheets import as_csv, path_cell, printable
from oodpaper.system.storage import write_bytes


def write_results(
    result: Comparison,
    folders: Folders,
    options: argparse.Namespace,
    output: OutputFolder,
    facts: Mapping[str, str],
    cautions: Sequence[str],
) -> list[str]:
    """Write the detectors, the CSV files and the report. Returns the commands that deploy one."""
    from oodpaper.report.comparison_page import comparison_page  # it loads matplotlib

    test = folders.test
    summary = result.overall.merge(result.costs(test))
    tables = {
        "metrics": result.table,
        "differences": result.differences,
        "scores": _scores_by_file(result, folders),
        "tuning": result.tuning,
    }
    if folders.held_out:
        classes = [printable(class_folder(file, test.folder) or "") for file in test.files]
        tables["false_alarms"] = result.false_alarms(classes if all(classes) else None)
    with output.replacing() as draft:
        saved = {}
        for name, file in output.detector_files.items():
            try:
                result.detectors[name].save(draft(file))
                saved[name] = path_cell(str(file))
            except TypeError as error:  # a user's class with state that the format cannot hold
                warnings.warn(str(error), stacklevel=1)
        promises = [result.detectors[name].calibration for name in summary["detector"]]
        summary["threshold"] = [promise.threshold if promise else np.nan for promise in promises]
        summary["file"] = [saved.get(name, "") for name in summary["detector"]]
        for name, table in (tables | {"detectors": summary}).items():
            if table is not None:
                write_bytes(draft(output.path / f"{name}.csv"), as_csv(table))

        # Of the detectors that are level at the top, the smallest.
        usable = summary[summary["file"] != ""] if saved else summary
        usable = usable.set_index("detector")
        winner = str(usable["bytes"][leaders(usable["mean_auroc"])].fillna(np.inf).idxmin())
        commands = _commands(result.detectors[winner], saved[winner], options) if saved else []
        ood_files = {name: images.files for name, images in folders.ood.items()}
        deployment = summary, tables.get("false_alarms"), winner, commands
        page = comparison_page(result, test.files, ood_files, facts, cautions, *deployment)
        write_bytes(draft(output.path / "report.html"), page)
    return commands


def _scores_by_file(result: Comparison, folders: Folders) -> pd.DataFrame:
    """A corrupted image goes by its original's file. Wrong predictions get no second row."""
    parts = []
    for ood in ["", *(name for name in result.table["ood"].unique() if name != MISTAKES)]:
        columns = {
            "file": list(map(path_cell, folders.ood.get(ood, folders.test).files)),
            "ood": ood,
        }
        for name, inside in result.id_scores.items():
            column = f"{name} (detector)" if name in ("file", "ood") else name
            columns[column] = result.ood_scores[name].get(ood, inside)  # type: ignore[assignment]
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts)


def _commands(detector: Detector, file: str, options: argparse.Namespace) -> list[str]:
    given = ["--model", options.model]
    given += ["--weights", path_cell(str(options.weights))] if options.weights else []
    for word in map(str.strip, ",".join(options.detectors or []).split(",")):
        if word.endswith(f":{type(detector).__name__}") and word not in given:
            given += ["--detector-class", word]
    commands = [["score", file, "NEW_IMAGES", *given]]
    if not detector.epsilon and detector.model and not isinstance(detector.model.net, Foreign):
        commands.append(["onnx", file, *given, "--output", "detector.onnx"])
    return [shlex.join(["oodpaper", *command]) for command in commands]
