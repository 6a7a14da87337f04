"""The original study in small, on SmolLM2-135M-Instruct. Its contexts and queries are model-written."""
