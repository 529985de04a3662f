"""Items as weighted words from their title, brand and categories."""

import numpy as np
import scipy.sparse as sp

from p5_jax.data.dataset import Dataset


def item_tfidf(data: Dataset, min_items: int = 1) -> sp.csr_array:
    """Unit-length TF-IDF rows, [items, words], over the words, if any, that `min_items` items share."""
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

    columns = [
        data.items[name].to_pylist()
        for name in ("title", "brand", "categories")
        if name in data.items.column_names
    ]
    texts = [" ".join(filter(None, cells)) for cells in zip(*columns, strict=True)]
    try:
        return sp.csr_array(TfidfVectorizer(min_df=min_items, dtype=np.float32).fit_transform(texts))
    except ValueError:  # scikit-learn's way of saying that it found no word
        return sp.csr_array((data.num_items, 0), dtype=np.float32)
