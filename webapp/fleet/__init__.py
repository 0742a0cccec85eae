"""The workers: what each has and runs, who gets which queued run, and why the others wait."""
