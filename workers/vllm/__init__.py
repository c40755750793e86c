"""The vLLM engine, which writes clean text."""
