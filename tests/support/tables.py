"""Writes workbooks, and reads what a table became."""

import io

import openpyxl
from hypothesis import HealthCheck, settings

reusing_files = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def pairs(dataset):
    return [(problem.question, problem.reference) for problem in dataset]


def skipped(dataset):
    return [(row.line, row.reason.partition(" (")[0]) for row in dataset.skipped()]


def xlsx(pattern=None, **sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        if pattern:
            sheet["B2"].number_format = pattern
    book.save(file)
    return file.getvalue()
