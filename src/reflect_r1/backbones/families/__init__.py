"""One file for each model family. Every file here is imported, and its `Backbone` registers itself."""
