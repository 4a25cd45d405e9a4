# Links, cbind, and the families with a dispersion or a shape: glm, glm.nb, statmod and betareg.
source("common.R")

set.seed(13)
n <- 80
d <- data.frame(x = round(rnorm(n), 2), g = rep(c("a", "b", "c", "d"), n / 4))
d$w <- round(runif(n, 0.5, 3), 1)
d$days <- sample(1:9, n, TRUE)
eta <- 0.7 * d$x + 0.5 * (d$g == "b") - 0.4 * (d$g == "c")
d$bought <- rbinom(n, 1, pnorm(eta))
d$won <- rbinom(n, d$days, pnorm(eta))
d$visits <- rnbinom(n, 1.5, mu = d$days * exp(eta))
d$cost <- signif(rgamma(n, 3, 3 / (50 * exp(eta / 2))), 4)
d$paid <- round(rgamma(n, rpois(n, exp(eta / 2)), 1 / exp(eta / 2)), 3)
d$share <- signif(rbeta(n, 6 * plogis(eta - 2), 6 * plogis(2 - eta)), 4)
d$signal <- round(exp(eta) + rnorm(n, sd = 0.6), 2)

tight <- glm.control(1e-15, 200)
case <- function(family, formula, model, weights = NULL, ...) {
  table <- coef(summary(model))
  if (is.list(table)) table <- table$mean
  c(list(family = family, formula = formula, weights = weights, coefficients = unname(table)), list(...))
}
ratio_p <- function(large, small) pchisq(2 * c(logLik(large) - logLik(small)), 1, lower.tail = FALSE)
weights_of <- function(name) if (is.null(name)) rep(1, n) else d[[name]]

by_glm <- function(name, family, formula, weights = NULL, llf = TRUE, ...) {
  d$.w <- weights_of(weights)
  model <- glm(as.formula(formula), family, d, weights = .w, control = tight, ...)
  # glm's standard errors are those of the step before the last, so it starts again at the optimum.
  model <- glm(as.formula(formula), family, d, weights = .w, control = tight, start = coef(model))
  without_x <- update(model, . ~ . - x, start = NULL, mustart = fitted(model))
  new <- predict(model, d[1:3, ], type = "response", se.fit = TRUE)
  case(name, formula, model, weights,
    deviance = deviance(model), null_deviance = model$null.deviance,
    scale = summary(model)$dispersion, aic = if (llf) AIC(model),
    mean = values(new$fit), se = values(new$se.fit),
    standardized = values(rstandard(model)[1:3]), cooks = values(cooks.distance(model)[1:3]),
    hc0 = values(sqrt(diag(sandwich::vcovHC(model, "HC0")))),
    x_p = tail(unlist(anova(without_x, model, test = if (summary(model)$dispersion == 1) "Chisq" else "F")), 1)
  )
}

by_glm_nb <- function(formula, weights = NULL) {
  d$.w <- weights_of(weights)
  model <- MASS::glm.nb(as.formula(formula), d, weights = .w, control = glm.control(1e-12, 200))
  case("negbin", formula, model, weights,
    deviance = deviance(model), aic = AIC(model), theta = model$theta, theta_se = model$SE.theta,
    x_p = ratio_p(model, update(model, . ~ . - x))
  )
}

by_betareg <- function(formula, weights = NULL) {
  d$.w <- weights_of(weights)
  model <- betareg::betareg(as.formula(formula), d, weights = .w, fstol = 1e-12)
  case("beta", formula, model, weights,
    aic = AIC(model), precision = unname(model$coefficients$precision),
    x_p = ratio_p(model, betareg::betareg(update(as.formula(formula), . ~ . - x), d, weights = .w))
  )
}

# mgcv has Tweedie's density, which statmod lacks. Its dispersion is taken at the maximum.
by_tweedie <- function(power, formula, weights = NULL) {
  family <- statmod::tweedie(power, 0)
  d$.w <- weights_of(weights)
  mean <- fitted(glm(as.formula(formula), family, d, weights = .w, control = tight))
  llf <- function(phi) {
    sum(mapply(function(y, mu, w) mgcv::ldTweedie(y, mu, power, phi / w)[1], d$paid, mean, d$.w))
  }
  best <- optimize(llf, c(0.1, 20), maximum = TRUE, tol = 1e-8)
  c(by_glm(paste("tweedie", power), family, formula, weights, FALSE), llf = best$objective)
}

store(list(
  as.list(d),
  by_glm("probit", binomial("probit"), "bought ~ x + g"),
  by_glm("cloglog", binomial("cloglog"), "bought ~ x + g + offset(log(days))"),
  by_glm("binomial", binomial(), "cbind(won, days - won) ~ x + g"),
  by_glm("probit", binomial("probit"), "cbind(won, days - won) ~ x + g"),
  by_glm("gaussian log", gaussian("log"), "signal ~ x + g", start = rep(0, 5)),
  by_glm("gaussian log", gaussian("log"), "cost ~ x + g", "w"),
  by_glm("gamma", Gamma("log"), "cost ~ x + g"),
  by_glm("gamma", Gamma("log"), "cost ~ x + g + offset(log(days))", "w", FALSE),
  by_glm("gamma inverse", Gamma("inverse"), "cost ~ x + g"),
  by_glm("gamma identity", Gamma("identity"), "cost ~ x + g"),
  by_tweedie(1.5, "paid ~ x + g"),
  by_tweedie(1.2, "paid ~ x + g + offset(log(days))", "w"),
  by_glm_nb("visits ~ x + g + offset(log(days))"),
  by_glm_nb("visits ~ x + g", "w"),
  by_betareg("share ~ x + g"),
  by_betareg("share ~ x + offset(log(days))", "days")
), "glm_families", 11)
