"""Finding a table's cells, header and remarks in text or in a workbook."""
