"""Text as models and files write it: templates, answers, chat markup and cells."""
