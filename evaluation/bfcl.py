"""Questions from the Berkeley Function Calling Leaderboard (BFCL), and its checker, read from its package."""

import importlib
import json
import random
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from evaluation.replies import Call

CATEGORIES = ("simple_python", "multiple", "parallel", "parallel_multiple", "live_simple")
_MODEL = "evaluated"


@dataclass(frozen=True)
class Question:
    id: str
    category: str
    messages: list[Any]
    tools: list[Any]  # as a Chat Completions client sends them
    functions: list[Any]  # as BFCL writes them
    answers: list[Any]


class Bfcl:
    def __init__(self, folder: Path) -> None:
        """`folder` holds the `bfcl_eval` package, without its dependencies."""
        self._data = folder / "bfcl_eval" / "data"
        if not self._data.is_dir():
            raise SystemExit(f"BFCL is not in {folder}. `make eval` fetches it.")
        sys.path.append(str(folder))
        # BFCL's table of models imports every vendor's SDK. The checker reads one switch from it.
        models = ModuleType("bfcl_eval.constants.model_config")
        vars(models)["MODEL_CONFIG_MAPPING"] = {_MODEL: SimpleNamespace(underscore_to_dot=True)}
        sys.modules[models.__name__] = models
        self._check = importlib.import_module("bfcl_eval.eval_checker.ast_eval.ast_checker").ast_checker
        self._python = importlib.import_module("bfcl_eval.constants.enums").Language.PYTHON
        self._types = importlib.import_module("bfcl_eval.constants.type_mappings").GORILLA_TO_OPENAPI

    def questions(self, count: int, seed: int) -> list[Question]:
        """A smaller count gives the first questions of a larger one, so a run can be extended."""
        pool = [question for category in CATEGORIES for question in self._read(category)]
        if not 0 < count <= len(pool):
            raise SystemExit(f"--questions must be from 1 to {len(pool)}")
        random.Random(seed).shuffle(pool)
        return pool[:count]

    def is_right(self, question: Question, calls: list[Call]) -> bool:
        if any(call.parsed is None for call in calls):
            return False
        output = [{call.name: call.parsed} for call in calls]
        verdict = self._check(
            question.functions, output, question.answers, self._python, question.category, _MODEL
        )
        return bool(verdict["valid"])

    def _read(self, category: str) -> list[Question]:
        name = f"BFCL_v4_{category}.json"
        answers = {row["id"]: row["ground_truth"] for row in _rows(self._data / "possible_answer" / name)}
        return [
            Question(
                id=row["id"],
                category=category,
                messages=row["question"][0],
                tools=[self._tool(function) for function in row["function"]],
                functions=row["function"],
                answers=answers[row["id"]],
            )
            for row in _rows(self._data / name)
        ]

    def _tool(self, function: dict[str, Any]) -> dict[str, Any]:
        """OpenAI's API allows no dot in a name."""
        name, parameters = function["name"].replace(".", "_"), self._schema(function["parameters"])
        return {"type": "function", "function": {**function, "name": name, "parameters": parameters}}

    def _schema(self, written: dict[str, Any]) -> dict[str, Any]:
        """BFCL writes Python's type names."""
        schema = {**written, "type": self._types.get(written.get("type"), "string")}
        if "properties" in written:
            schema["properties"] = {key: self._schema(part) for key, part in written["properties"].items()}
        if "items" in written:
            schema["items"] = self._schema(written["items"])
        return schema


def _rows(path: Path) -> list[Any]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
