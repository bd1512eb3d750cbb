"""The methods of `Tensor`, by job. They are plain functions, which the class takes as its own."""
