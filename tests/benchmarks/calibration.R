# For calibration.py: the p-value of `x` in each sample of each design, as R gives it by default.
suppressMessages({
  library(MASS); library(sandwich); library(quantreg); library(robustbase); library(statmod)
  library(betareg); library(lmerTest); library(fixest); library(ivreg)
})
setFixest_nthreads(1)

# lmtest's test, under the fit's own covariance or the one given.
p <- function(fit, ...) lmtest::coeftest(fit, ...)["x", 4]
by_summary <- function(fit) tail(coef(summary(fit))["x", ], 1)
# Under 1,001 rows, quantreg gives only a 90% interval. This takes its 95% one.
by_ranks <- function(fit) {
  ends <- coef(summary(fit, alpha = 0.05))["x", 2:3]
  as.numeric(ends[1] <= 0 && ends[2] >= 0)
}

jobs <- jsonlite::fromJSON(commandArgs(TRUE)[1], simplifyDataFrame = FALSE)
found <- lapply(jobs, function(job) {
  code <- str2lang(job$code)
  test <- function(d) tryCatch(suppressMessages(suppressWarnings(eval(code))), error = function(e) NA_real_)
  samples <- as.data.frame(data.table::fread(job$data))
  unname(vapply(split(samples, samples$sample), test, 0))
})
cat(jsonlite::toJSON(found, na = "null", digits = NA))
