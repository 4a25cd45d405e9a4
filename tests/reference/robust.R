# Firth's estimate, profile and rank intervals, and the MM-estimate. The data come first.
suppressMessages({library(logistf); library(robustbase); library(quantreg); library(MASS)})
source("common.R")

set.seed(13)
n <- 60
d <- data.frame(a = round(rnorm(n), 3), b = round(runif(n, 10, 20), 3), g = rep(c("p", "q", "r"), 20))
d$w <- round(runif(n, 0.5, 2), 2)
d$k <- rep(1:3, each = 20)
d$event <- rbinom(n, 1, plogis(d$a + 0.2 * (d$b - 15)))
d$rare <- d$event * (d$g != "r")
d$split <- as.numeric(d$k + d$event > 2)
d$count <- rnbinom(n, size = 3, mu = exp(1 + 0.5 * d$a))
d$cost <- round(rgamma(n, 3, 3 / exp(0.4 * d$a)), 4)
d$y <- round(1 + d$a + 0.5 * d$b + rt(n, 3), 4)
d$far <- d$a + c(rep(8, 6), rep(0, n - 6))
tables <- list(simulated = d, stackloss = dataset("stackloss"), engel = dataset("engel"))

case <- function(kind, formula, data, options, ...) {
  c(list(kind = kind, formula = formula, data = data), options, lapply(list(...), values))
}

firth <- function(formula, weights = NULL) {
  d$times <- if (is.null(weights)) 1 else d[[weights]]
  exact <- list(maxit = 5000, lconv = 1e-9, xconv = 1e-9)
  # Far along a profile, it warns of chances that round to 0 or 1.
  fit <- suppressWarnings(logistf(as.formula(formula), d, weights = times,
                                  control = do.call(logistf.control, c(exact, gconv = 1e-9)),
                                  plcontrol = do.call(logistpl.control, exact)))
  stopifnot(fit$pl.iter < 5000)
  factor <- grep("^g", names(coef(fit)))
  p_of_g <- if (length(factor)) logistftest(fit, factor)$prob else NA
  case("logistf", formula, "simulated", list(weights = weights, p_of_g = p_of_g), params = coef(fit),
       bse = sqrt(diag(vcov(fit))), p = fit$prob, lower = fit$ci.lower, upper = fit$ci.upper,
       heights = fit$loglik[c("full", "null")])
}

profiled <- function(formula, family, fit) {
  # `confint` interpolates along the profile, so finer steps give it more digits.
  ends <- suppressMessages(confint(profile(fit, alpha = 0.01, del = 0.1, maxsteps = 100)))
  case("confint", formula, "simulated", list(family = family), lower = ends[, 1], upper = ends[, 2])
}
exactly <- glm.control(1e-14, 100)

ranked <- function(formula, tau) {
  frame <- model.frame(as.formula(formula), d)
  X <- model.matrix(as.formula(formula), frame)
  ends <- rq.fit.br(X, frame[[1]], tau, alpha = 0.05, ci = TRUE, interp = FALSE)$coefficients
  case("rank", formula, "simulated", list(tau = tau), lower = ends[, 2], upper = ends[, 5])
}

mm <- function(formula, data, weights = NULL) {
  table <- tables[[data]]
  table$precision <- if (is.null(weights)) 1 else table[[weights]]
  fit <- lmrob(as.formula(formula), table, weights = precision,
               refine.tol = 1e-12, rel.tol = 1e-12, k.max = 5000, max.it = 5000)
  case("lmrob", formula, data, list(weights = weights, scale = fit$scale), params = coef(fit),
       bse = sqrt(diag(vcov(fit))), p = coef(summary(fit))[, 4])
}

store(list(
  as.list(d),
  firth("event ~ a + b"), firth("rare ~ a + g"), firth("split ~ k + event"), firth("rare ~ b + g", "k"),
  profiled("event ~ a + b", "binomial", glm(event ~ a + b, binomial, d, control = exactly)),
  profiled("event ~ a + g", "probit", glm(event ~ a + g, binomial("probit"), d, control = exactly)),
  profiled("event ~ a", "cloglog", glm(event ~ a, binomial("cloglog"), d, control = exactly)),
  profiled("count ~ a + offset(log(w))", "poisson",
           glm(count ~ a + offset(log(w)), poisson, d, control = exactly)),
  profiled("count ~ a + b", "quasi", glm(count ~ a + b, quasipoisson, d, control = exactly)),
  profiled("count ~ a + g", "negbin", glm.nb(count ~ a + g, d, control = glm.control(1e-12, 100))),
  profiled("cost ~ a + b", "gamma", glm(cost ~ a + b, Gamma("log"), d, control = exactly)),
  profiled("cost ~ a", "gaussian log", glm(cost ~ a, gaussian("log"), d, control = exactly)),
  profiled("count ~ a", "tweedie", glm(count ~ a, statmod::tweedie(1.5, 0), d, control = exactly)),
  ranked("y ~ a + b", 0.5), ranked("y ~ a", 0.82), ranked("y ~ b + w", 0.27),
  mm("stackloss ~ airflow + watertemp + acidconc", "stackloss"), mm("foodexp ~ income", "engel"),
  mm("y ~ far + b", "simulated"), mm("y ~ a + b + g", "simulated"), mm("y ~ a + b", "simulated", "w")
), "robust", digits = 11)
