# Order factor levels by code point, as Python does.
invisible(Sys.setlocale("LC_COLLATE", "C"))
# A warning (no convergence, a solution that is not unique) would make a poor reference.
options(warn = 2)

dataset <- function(name) {
  read.csv(file.path("../../datasets", paste0(name, ".csv")), na.strings = "")
}

# An array in JSON, even of one element.
values <- function(x) I(as.vector(x))

# One element a line, so that a change shows as a small diff.
store <- function(items, name, digits = 17) {
  lines <- vapply(items, function(item) {
    jsonlite::toJSON(item, digits = I(digits), auto_unbox = TRUE, null = "null", na = "null")
  }, "")
  writeLines(c("[", paste(lines, collapse = ",\n"), "]"), paste0(name, ".json"))
}
