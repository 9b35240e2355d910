"""Scenarios for a nightly gate: changed test sets and damaged models, with the expected status."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from rocwise.evaluation.gate import Status

PASS, FAIL = {Status.PASS}, {Status.FAIL}
STOP = {Status.FAIL, Status.INCONCLUSIVE}


class Night(NamedTuple):
    name: str
    base: pd.DataFrame
    new: pd.DataFrame
    expected_statuses: set[Status]
    expected_words: Sequence[str] = ()  # in the output of `rocwise check`
    flags: Sequence[str] = ()

    def write_files(self, directory):
        """Write both tables to `directory`, and return the arguments of `rocwise check`."""
        base_path, new_path = directory / "base.csv", directory / "new.parquet"
        self.base.to_csv(base_path, index=False)
        self.new.to_parquet(new_path, index=False)
        return [str(base_path), str(new_path), *self.flags]


class NightGenerator:
    """Variations of one model's `logits`. `labels` are indices into `class_names`."""

    def __init__(self, labels, logits, class_names, seed):
        self.labels, self.logits, self.class_names = labels, logits, class_names
        self.rng, self.ids = np.random.default_rng(seed), np.arange(len(labels))
        self.permutation, self.uniform = (
            self.rng.permutation(self.ids),
            self.rng.random(len(labels)),
        )
        self.largest_classes = np.argsort(-np.bincount(labels))
        self.indicators = np.eye(len(class_names))[labels]
        self.table = self.create_table(logits)
        noisy_labels = np.where(self.uniform < 0.01, (labels + 1) % len(class_names), labels)
        self.mislabelled_table = self.table.assign(label=np.array(class_names)[noisy_labels])

    def __iter__(self):
        yield from self.iter_harmless_changes()
        yield from self.iter_regressions()
        yield from self.iter_layout_changes()
        yield from self.iter_missing_rows()
        yield from self.iter_added_classes()

    def create_table(self, logits, **columns):
        labels = np.array(self.class_names)[self.labels]
        table = pd.DataFrame({"id": self.ids, "label": labels, **columns})
        return table.join(pd.DataFrame(softmax(logits, axis=1), columns=self.class_names))

    def add_noise(self, scale):
        return self.logits + self.rng.normal(0, scale, self.logits.shape)

    def shift_class(self, class_index, offset):
        return self.create_table(self.logits + offset * np.eye(len(self.class_names))[class_index])

    def shuffle_logits(self, mask):
        """Give the rows in `mask` the logits of random rows."""
        return np.where(mask[:, None], self.logits[self.permutation], self.logits)

    def iter_harmless_changes(self):
        table, uniform = self.table, self.uniform
        is_rare = self.labels != self.largest_classes[0]
        yield Night("reordered", table, table.iloc[self.permutation], PASS)
        yield Night(
            "equally_good", *(self.create_table(self.add_noise(0.3)) for _ in range(2)), PASS
        )
        yield Night("better", table, self.create_table(self.logits + 0.5 * self.indicators), PASS)
        yield Night("window_moved", table[uniform < 0.8], table[uniform > 0.2], PASS)
        yield Night("rare_classes_grew", table[~(is_rare & (uniform < 0.6))], table, PASS)
        is_new = (uniform >= 0.4) & (is_rare | (self.rng.random(len(table)) < 0.35))
        yield Night("new_rows_other_mix", table[uniform < 0.4], table[is_new], PASS)
        yield Night("labels_corrected", self.mislabelled_table, table, PASS)
        logits = self.logits + self.rng.normal(0, 3, (len(table), 1))
        columns = pd.DataFrame(logits, columns=self.class_names).add_prefix("logit_")
        yield Night("saved_as_logits", table, table[["id", "label"]].join(columns), PASS)

    def iter_regressions(self):
        table, logits, names, uniform = self.table, self.logits, self.class_names, self.uniform
        pair, swapped = self.largest_classes[:2], logits.copy()
        is_swapped = np.isin(self.labels, pair) & (uniform < 0.3)
        swapped[np.ix_(is_swapped, pair)] = logits[np.ix_(is_swapped, pair[::-1])]
        confused = self.create_table(swapped)
        yield Night("pair_confused", table, confused, FAIL, [names[index] for index in pair])
        yield Night("labels_corrected_and_worse", self.mislabelled_table, confused, FAIL)
        rarest = names[self.largest_classes[-1]]
        scaled = table.assign(**{rarest: table[rarest] * 0.001})
        yield Night("class_never_predicted", table, scaled, FAIL, [rarest, "recall"])
        yield Night("overconfident", table, self.create_table(logits * 5), FAIL, ["log loss"])
        yield Night("class_score_shifted", table, self.shift_class(pair[0], -1.2), FAIL, ["recall"])
        masks = ((self.labels % 2 == parity) & (uniform < 0.1) for parity in (0, 1))
        yield Night(
            "classes_traded", *map(self.create_table, map(self.shuffle_logits, masks)), FAIL
        )
        is_broken = uniform < 0.04
        site = np.where(is_broken, "Tromso", np.array(["Leeds", "Porto", "Graz"])[self.ids % 3])
        broken = self.shuffle_logits(is_broken) + 0.8 * self.indicators * ~is_broken[:, None]
        tables = table.assign(site=site), self.create_table(broken, site=site)
        yield Night("one_site_broken", *tables, FAIL, ["Tromso"], ["--by", "site"])

    def iter_layout_changes(self):
        table, worse = self.table, self.create_table(self.add_noise(0.9))
        ids = self.ids + 1234567890123456789
        yield Night(
            "long_ids", table.assign(id=ids), worse.assign(id=ids).iloc[self.permutation], FAIL
        )
        both = table.rename(columns={name: f"old_{name}" for name in self.class_names})
        both = both.join(worse[self.class_names].add_prefix("new_"))
        flags = "--prefix", "old_", "--prefix", "new_"
        yield Night("two_models_in_one_file", both, both, FAIL, flags=flags)
        file_names = [f"{index:05}.jpg" for index in self.ids]
        tables = (
            self.create_table(logits, file=file_names)
            .iloc[order]
            .sort_values("label", kind="stable")
            .drop(columns="id")
            for logits, order in ((self.logits, self.ids), (self.add_noise(0.5), self.permutation))
        )
        yield Night("sorted_by_class", *tables, STOP)

    def iter_missing_rows(self):
        table, worse = self.table, self.add_noise(0.9)
        is_correct = worse.argmax(axis=1) == self.labels
        yield Night("hard_rows_dropped", table, self.create_table(worse)[is_correct], STOP)
        random = self.create_table(self.rng.normal(size=worse.shape), id=self.ids + len(table))
        yield Night("almost_no_rows", table, random.groupby("label").head(3), STOP)
        is_skipped = (self.logits.argmax(axis=1) == self.labels) & (self.uniform < 0.07)
        yield Night("failed_rows_skipped", table, table[~is_skipped], STOP)

    def iter_added_classes(self):
        index = self.largest_classes[1]
        name = self.class_names[index]
        base = self.shift_class(index, -700).drop(columns=name)[self.labels != index]
        yield Night("class_added", base, self.table, PASS, [name])
        yield Night("added_class_never_predicted", base, self.shift_class(index, -9), STOP, [name])
        yield Night("added_class_takes_all_rows", base, self.shift_class(index, 12), STOP, [name])
