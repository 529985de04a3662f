"""Items as weighted words from their title, brand and categories."""

import numpy as np
import scipy.sparse as sp

from p5_jax.data.dataset import Dataset

TEXT_COLUMNS = ("title", "brand", "categories")


class ItemWords:
    """The words that `min_items` of a catalogue's items share, and their unit-length TF-IDF `rows`."""

    def __init__(self, data: Dataset, min_items: int = 1) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

        self._columns = [name for name in TEXT_COLUMNS if name in data.items.column_names]
        self._vectorizer = vectorizer = TfidfVectorizer(min_df=min_items, dtype=np.float32)
        try:
            self.rows = sp.csr_array(vectorizer.fit_transform(self._texts(data)))
            self.words: list[str] = vectorizer.get_feature_names_out().tolist()
        except ValueError:  # scikit-learn's way of saying that it found no word
            self.rows, self.words = sp.csr_array((data.num_items, 0), dtype=np.float32), []

    def rows_of(self, other: Dataset) -> sp.csr_array:
        """Another catalogue's rows, in these words and with their weights."""
        return sp.csr_array(self._vectorizer.transform(self._texts(other)))

    def _texts(self, data: Dataset) -> list[str]:
        columns = [data.items[name].to_pylist() for name in self._columns]
        return [" ".join(filter(None, x)) for x in zip(*columns, strict=True)] or [""] * data.num_items
