"""The one path from records to answers, which validation, evaluation and serving share."""
