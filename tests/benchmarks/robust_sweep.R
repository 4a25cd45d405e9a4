# The R side of robust_sweep.py: for each file of y and columns, one line of JSON.
suppressMessages({library(logistf); library(robustbase); library(quantreg)})

fitters <- list(
  firth = function(d) {
    fit <- logistf(y ~ ., d, control = logistf.control(maxit = 500, lconv = 1e-9, gconv = 1e-9, xconv = 1e-9),
                   plcontrol = logistpl.control(maxit = 500))
    list(params = coef(fit), bse = sqrt(diag(vcov(fit))), p = fit$prob,
         lower = fit$ci.lower, upper = fit$ci.upper, height = fit$loglik["full"])
  },
  logit = function(d) profiled(glm(y ~ ., binomial, d)),
  probit = function(d) profiled(glm(y ~ ., binomial("probit"), d)),
  poisson = function(d) profiled(glm(y ~ ., poisson, d)),
  gamma = function(d) profiled(glm(y ~ ., Gamma("log"), d, epsilon = 1e-13, maxit = 200)),
  rank = function(d) {
    ends <- rq.fit.br(model.matrix(y ~ ., d), d$y, 0.75, alpha = 0.05, ci = TRUE, interp = FALSE)$coefficients
    list(params = ends[, 1], lower = ends[, 2], upper = ends[, 5])
  },
  mm = function(d) {
    set.seed(1)
    fit <- lmrob(y ~ ., d, k.max = 2000, max.it = 500)
    list(params = coef(fit), bse = sqrt(diag(vcov(fit))), height = -fit$scale)
  }
)

profiled <- function(fit) {
  ends <- suppressMessages(confint(fit))
  list(params = coef(fit), lower = ends[, 1], upper = ends[, 2])
}

for (path in readLines(commandArgs(TRUE))) {
  fitter <- fitters[[tools::file_ext(path)]]
  found <- tryCatch(lapply(fitter(read.csv(path)), unname), condition = function(e) NULL)
  cat(jsonlite::toJSON(found, digits = NA, na = "null", null = "null"), "\n")
}
