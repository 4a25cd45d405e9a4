# R's fit of each case that family_sweep.py wrote to a folder: y, w, o (an offset) and columns.
folder <- commandArgs(TRUE)[1]
tight <- glm.control(1e-12, 200)

by_glm <- function(family, positive_start = FALSE) function(formula, d) {
  d$.start <- if (positive_start) (pmax(d$y, 0) + mean(pmax(d$y, 0))) / 2
  fit <- if (positive_start) {
    glm(formula, family, d, weights = w, control = tight, mustart = .start)
  } else {
    glm(formula, family, d, weights = w, control = tight)
  }
  list(coef = coef(fit), se = sqrt(diag(vcov(fit))), converged = fit$converged)
}

fitters <- list(
  probit = by_glm(binomial("probit")),
  cloglog = by_glm(binomial("cloglog")),
  gaussian_log = by_glm(gaussian("log"), TRUE),
  gamma = by_glm(Gamma("log")),
  gamma_inverse = by_glm(Gamma("inverse")),
  gamma_identity = by_glm(Gamma("identity")),
  tweedie = by_glm(statmod::tweedie(1.5, 0)),
  negbin = function(formula, d) {
    fit <- MASS::glm.nb(formula, d, weights = w, control = glm.control(1e-10, 100))
    list(coef = coef(fit), se = sqrt(diag(vcov(fit))), converged = is.null(fit$th.warn), shape = fit$theta)
  },
  beta = function(formula, d) {
    fit <- betareg::betareg(formula, d, weights = w)
    k <- seq_along(fit$coefficients$mean)
    list(coef = coef(fit)[k], se = sqrt(diag(vcov(fit)))[k], converged = fit$converged, shape = unname(fit$coefficients$precision))
  }
)

answers <- lapply(list.files(folder, "csv$"), function(file) {
  d <- read.csv(file.path(folder, file))
  formula <- reformulate(c(grep("^x", names(d), value = TRUE), "offset(o)"), "y")
  fitter <- fitters[[sub("^[0-9]+-(.*)[.]csv", "\\1", file)]]
  tryCatch(suppressWarnings(fitter(formula, d)), error = function(e) list(error = conditionMessage(e)))
})
cat(jsonlite::toJSON(answers, digits = NA, na = "null", auto_unbox = TRUE))
