source("common.R")
suppressMessages({
  library(glmnet)
  library(quantreg)
})

set.seed(1)
n <- 120
simulated <- local({
  a <- round(rnorm(n), 3)
  b <- round(50 + 10 * (0.6 * a + 0.8 * rnorm(n)), 2)
  c <- round(runif(n, 0, 0.1), 4)
  d <- round(rnorm(n), 3)
  g <- sample(c("p", "q", "r"), n, replace = TRUE)
  w <- sample(1:6, n, replace = TRUE)
  exposure <- round(runif(n, 0.5, 4), 2)
  eta <- 0.8 * a - 0.04 * (b - 50) + 5 * c + 0.5 * (g == "q")
  event <- rbinom(n, 1, plogis(eta))
  data.frame(
    a, b, c, d, g, w, exposure, event,
    y = round(10 + 4 * eta + 2 * rt(n, 3), 4), answer = c("no", "yes")[event + 1],
    successes = rbinom(n, w, plogis(eta)), count = rpois(n, exposure * exp(eta / 2))
  )
})
writeLines(jsonlite::toJSON(simulated, dataframe = "columns", digits = NA), "simulated.json")

# `fitter` called on the named data, and the fields that say which model this is.
run <- function(fitter, name, formula, weights, ...) {
  data <- if (name == "simulated") simulated else dataset(name)
  data[] <- lapply(data, function(column) if (is.character(column)) factor(column) else column)
  arguments <- list(as.formula(formula), data = data, ...)
  if (!is.null(weights)) arguments$weights <- data[[weights]]
  list(fit = do.call(fitter, arguments), data = data,
       model = list(data = name, formula = formula, weights = weights))
}

glm_case <- function(name, formula, family, weights = NULL) {
  first <- run(glm, name, formula, weights, family = family, epsilon = 1e-13)
  # glm's covariance uses the weights of the step before last, so start again at the optimum.
  fit <- run(glm, name, formula, weights, family = family, start = coef(first$fit))$fit
  rows <- c(20, 60, 100)
  predicted <- predict(fit, first$data[rows, ], type = "response", se.fit = TRUE)
  c(first$model, list(
    family = family, coefficients = unname(coef(summary(fit))), df_resid = fit$df.residual,
    llf = c(logLik(fit)), aic = AIC(fit), bic = BIC(fit),
    rows = rows - 1, mean = values(predicted$fit), se = values(predicted$se.fit)
  ))
}

store(list(
  glm_case("simulated", "event ~ a + b + g", "binomial"),
  glm_case("simulated", "answer ~ a * g", "binomial"),
  glm_case("simulated", "I(y > 11) ~ a + c", "binomial"),
  glm_case("simulated", "event ~ b + offset(0.8 * a)", "binomial"),
  glm_case("simulated", "successes / w ~ a + b + c", "binomial", "w"),
  glm_case("penguins", "sex ~ body_mass_g + bill_depth_mm + species", "binomial"),
  glm_case("simulated", "count ~ a + b + g", "poisson"),
  glm_case("simulated", "count ~ a + c + offset(log(exposure))", "poisson"),
  glm_case("simulated", "count ~ poly(a, 2) + g + offset(log(exposure))", "poisson", "w"),
  glm_case("simulated", "count ~ g - 1", "poisson")
), "glm")

rq_case <- function(name, formula, tau, weights = NULL) {
  r <- run(rq, name, formula, weights, tau = tau)
  # Where the neighbouring quantile lines cross, "nid" takes the density as zero, and warns.
  se <- function(method) values(coef(suppressWarnings(summary(r$fit, se = method)))[, 2])
  c(r$model, list(
    tau = tau, params = values(coef(r$fit)), bse_nid = se("nid"), bse_ker = se("ker"),
    # logLik.rq ignores the weights.
    llf = if (is.null(weights)) c(logLik(r$fit))
  ))
}

store(c(
  lapply(c(0.1, 0.25, 0.5, 0.75, 0.9), function(tau) rq_case("engel", "foodexp ~ income", tau)),
  list(
    rq_case("engel", "log(foodexp) ~ log(income)", 0.3),
    rq_case("engel", "foodexp ~ income - 1", 0.6),
    rq_case("simulated", "y ~ a + b + c", 0.5),
    rq_case("simulated", "y ~ a + b", 0.5, "exposure"),
    rq_case("simulated", "y ~ a + c", 0.35, "w")
  )
), "rq")

rlm_case <- function(name, formula, k = 1.345, weights = NULL) {
  # rlm rounds the MAD's constant to 0.6745. Moving k by as much gives the exact threshold.
  exact <- 0.6745 / qnorm(0.75)
  r <- run(MASS::rlm, name, formula, weights, k = k * exact, wt.method = "inv.var",
           acc = 1e-13, maxit = 1000)
  c(r$model, list(
    k = k, params = values(coef(r$fit)), bse = values(coef(summary(r$fit))[, 2]),
    sigma = r$fit$s * exact
  ))
}

store(list(
  rlm_case("stackloss", "stackloss ~ ."),
  rlm_case("stackloss", "stackloss ~ airflow + watertemp", k = 1),
  rlm_case("engel", "foodexp ~ income"),
  rlm_case("grunfeld", "invest ~ value + capital", k = 2),
  rlm_case("penguins", "body_mass_g ~ flipper_length_mm * species + sex"),
  rlm_case("simulated", "y ~ a + b + g"),
  rlm_case("simulated", "y ~ a + b + g", weights = "w")
), "rlm")

# `lam` and `l1_ratio` are statreg's. glmnet divides the loss by the sum of the weights, and under
# Gaussian noise it scales y to unit variance, which divides its ridge term alone by sd(y).
glmnet_case <- function(family, lam, l1_ratio, weights = NULL, standardize = TRUE) {
  response <- c(gaussian = "y", binomial = "event", poisson = "count")[[family]]
  formula <- paste(response, "~ a + b + c + d + g")
  y <- simulated[[response]]
  w <- if (is.null(weights)) rep(1, n) else simulated[[weights]]
  spread <- if (family == "gaussian") sqrt(weighted.mean((y - weighted.mean(y, w))^2, w)) else 1
  l1 <- lam * l1_ratio / sum(w)
  l2 <- lam * (1 - l1_ratio) / sum(w) * spread
  fit <- glmnet(model.matrix(as.formula(formula), simulated)[, -1], y, family, weights = w,
                lambda = l1 + l2, alpha = l1 / (l1 + l2), standardize = standardize,
                control = list(thresh = 1e-22, maxit = 1e7))
  list(data = "simulated", formula = formula, weights = weights, family = family, lam = lam,
       l1_ratio = l1_ratio, standardize = standardize, params = values(coef(fit)))
}

cases <- list()
for (family in c("gaussian", "binomial", "poisson")) {
  lam <- c(gaussian = 40, binomial = 4, poisson = 15)[[family]]
  for (l1_ratio in c(0, 0.4, 1)) {
    cases <- c(cases, list(
      glmnet_case(family, lam, l1_ratio),
      glmnet_case(family, lam, l1_ratio, standardize = FALSE)
    ))
    # Binomial weights are numbers of trials, of which a 0/1 response is all or none.
    cases <- c(cases, list(glmnet_case(family, 3 * lam, l1_ratio, weights = "w")))
  }
}
store(cases, "glmnet")
