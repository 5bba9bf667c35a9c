"""The layout of --help: examples first, then the options in groups."""

import inspect
from dataclasses import fields

import click

from daskfacesr.methods.catalog import METHODS
from daskfacesr.methods.method import Method
from daskfacesr.methods.outside import Outside

_GROUPS = {
    "Model": "bank model method parameters scale strength degradation seed outside",
    "Finding faces": "detect detector boxes min_confidence",
    "Scoring": "simulate leave_one_out folds small subjects convention border identity score",
    "Output": "size sink export export_small format photos shards metadata",
    "Running": "dry_run prune overwrite device workers chunk_size",
    "Cluster": "scheduler scheduler_file dashboard_address patience performance_report",
}
_TITLES = {name: title for title, names in _GROUPS.items() for name in names.split()}


class GroupedHelp(click.Command):
    """A command whose docstring gives its examples as lines that start with `$ `."""

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        lines = inspect.cleandoc(self.help or "").splitlines()
        if examples := [f"  {line[2:]}\n" for line in lines if line.startswith("$ ")]:
            formatter.write("".join(["Example:\n", *examples, "\n"]))
        self.format_usage(ctx, formatter)
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text("\n".join(line for line in lines if not line.startswith("$ ")))
        self.format_options(ctx, formatter)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {title: [] for title in (*_GROUPS, "Other")}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
                groups[_TITLES.get(option.name or "", "Other")].append(row)
        if any(option.name == "method" for option in self.params):
            groups["Methods, and their parameters"] = _list_methods()
        if {"model", "parameters"} <= {option.name for option in self.params}:
            groups["Parameters of an ONNX file"] = _list_parameters(Outside, "")
        for title, rows in groups.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


class MainHelp(GroupedHelp, click.Group):
    """The same layout for `daskfacesr --help`, which lists the commands."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = [(name, each.get_short_help_str(200)) for name, each in self.commands.items()]
        with formatter.section("Commands"):
            formatter.write_dl(rows)


def _list_methods() -> list[tuple[str, str]]:
    rows = []
    for name, method in METHODS.items():
        rows.append((name, (method.__doc__ or "").splitlines()[0]))
        rows += _list_parameters(method, "  ")
    return rows


def _list_parameters(method: type[Method], indent: str) -> list[tuple[str, str]]:
    return [(f"{indent}{f.name}={f.default}", f.metadata["meaning"]) for f in fields(method)]
