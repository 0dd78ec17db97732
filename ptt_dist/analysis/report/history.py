"""What `metrics.jsonl` tells of a run, with the stretches that rewinds undid set apart."""

from dataclasses import dataclass

from ptt_dist.storage.records import Record


@dataclass(frozen=True)
class History:
    scores: list[Record]  # Those that lead to the last model.
    undone: list[Record]  # Scores that a rewind took back.
    rungs: list[Record]
    rewinds: list[Record]
    audits: list[Record]
    overfit: Record | None

    @classmethod
    def of(cls, metrics: list[Record]) -> "History":
        scores: list[Record] = []
        undone: list[Record] = []
        rungs: list[Record] = []
        overfit = None
        for line in metrics:
            if line["event"] == "score":
                scores.append(line)
            elif line["event"] == "rung":
                rungs.append(line)
            elif line["event"] == "overfit":
                overfit = line
            elif line["event"] == "rewind":
                overfit = None
                undone += [score for score in scores if score["update"] > line["update"]]
                scores = [score for score in scores if score["update"] <= line["update"]]
                rungs = [rung for rung in rungs if rung["frozen_at"] <= line["update"]]
        rewinds, audits = ([m for m in metrics if m["event"] == e] for e in ("rewind", "audit"))
        return cls(scores, undone, rungs, rewinds, audits, overfit)

    @property
    def curve(self) -> list[Record]:
        """The scores that have a likelihood."""
        return [score for score in self.scores if score["log_z"] is not None]
