# R's answers for sweep.py: Rscript sweep.R requests.json answers.json
library(splines)

in_glm <- function(family) function(formula, d, job) {
  control <- list(epsilon = 1e-11, maxit = 200)
  start <- coef(glm(formula, family, d, control = control))
  # glm's standard errors use the weights from before its last step, so it takes another.
  glm(formula, family, d, start = replace(start, is.na(start), 0), control = control)
}
fitters <- list(
  gaussian = function(formula, d, job) lm(formula, d),
  binomial = in_glm(binomial),
  poisson = in_glm(poisson),
  quantile = function(formula, d, job) quantreg::rq(formula, job$tau, d),
  # rlm rounds the MAD's constant to 0.6745, and this k undoes that.
  huber = function(formula, d, job) {
    MASS::rlm(formula, d, k = 1.345 * 0.6745 / qnorm(0.75), acc = 1e-12, maxit = 2000)
  }
)

unpenalised <- function(formula, d, job) {
  fit <- fitters[[job$fitter]](formula, d, job)
  answer <- list(fitted = c(fitted(fit)), rank = sum(!is.na(coef(fit))))
  answer$converged <- !isFALSE(fit$converged)
  if (job$fitter %in% c("gaussian", "binomial", "poisson")) {
    answer$se <- predict(fit, type = "response", se.fit = TRUE)$se.fit
    answer$llf <- c(logLik(fit))
    falls <- anova(fit)[[2]]
    answer$sequential <- if (inherits(fit, "glm")) falls[-1] else head(falls, -1)
  }
  if (job$held_out) {
    d <- na.omit(d)
    errors <- lapply(split(seq_len(nrow(d)), d$fold), function(test) {
      part <- fitters[[job$fitter]](formula, d[-test, ], job)
      new <- d[test, ]
      for (name in intersect(c("g", "h"), names(d))) new <- new[new[[name]] %in% d[-test, name], ]
      family <- if (inherits(part, "glm")) part$family else gaussian()
      family$linkinv(predict(part, new)) - new$y
    })
    answer$held_out <- sqrt(mean(unlist(errors)^2))
  }
  answer
}

penalised <- function(formula, d, job) {
  x <- model.matrix(formula, d)[, -1, drop = FALSE]
  if (ncol(x) == 1) x <- cbind(x, 0)  # glmnet needs two columns.
  l1 <- job$lam * job$l1_ratio / nrow(d)
  l2 <- job$lam * (1 - job$l1_ratio) / nrow(d)
  # glmnet scales a Gaussian response to variance 1, which weakens the quadratic penalty.
  if (job$fitter == "gaussian") l2 <- l2 * sqrt(mean((d$y - mean(d$y))^2))
  fit <- glmnet::glmnet(x, d$y, job$fitter, alpha = l1 / (l1 + l2), lambda = (l1 + l2) * 2^(20:0),
                        thresh = 1e-20, maxit = 1e7)
  list(fitted = predict(fit, x, type = "response")[, 21], converged = TRUE)
}

answer <- function(job) tryCatch(suppressWarnings({
  d <- as.data.frame(job$data)
  (if (is.null(job$lam)) unpenalised else penalised)(as.formula(job$formula), d, job)
}), error = function(e) list(error = conditionMessage(e)))

paths <- commandArgs(TRUE)
jobs <- jsonlite::fromJSON(paths[1], simplifyDataFrame = FALSE)
jsonlite::write_json(lapply(jobs, answer), paths[2], digits = I(17), auto_unbox = TRUE, na = "string")
