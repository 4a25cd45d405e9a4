source("common.R")
suppressMessages({library(sandwich); library(estimatr); library(car)})

# The panel of inference.R, with overdispersed responses and a series. These are stored first.
panel <- as.data.frame(jsonlite::fromJSON("inference.json", simplifyDataFrame = FALSE)[[1]]$columns)
set.seed(8)
n <- nrow(panel)
wander <- function() round(as.vector(arima.sim(list(ar = 0.6, ma = 0.5), n)), 3)
added <- with(panel, data.frame(
  visits = rnbinom(n, mu = 4 * exp(x / 2), size = 2), trials = 5 * w,
  rate = rbinom(n, 5 * w, plogis(x + rnorm(n))) / (5 * w),
  treated = as.integer(firm <= 3), input = wander() + 10, output = wander()
))
panel <- cbind(panel, added)
items <- list(list(kind = "data", columns = added))
add <- function(...) items[[length(items) + 1]] <<- list(...)

fitted_by <- function(f, formula, weights, ...) {
  do.call(f, list(as.formula(formula), data = panel, weights = if (length(weights)) panel[[weights]], ...))
}
# glm's weights are from before its last step, so it starts again from its own answer.
converged <- function(...) {
  first <- fitted_by(glm, ..., epsilon = 1e-14)
  fitted_by(glm, ..., epsilon = 1e-14, start = coef(first))
}
new <- panel[1:3, ]

for (case in list(list("visits", "poisson", NULL), list("rate", "binomial", "trials"))) {
  with_terms <- function(terms) converged(paste(case[[1]], "~", terms), case[[3]], family = paste0("quasi", case[[2]]))
  fit <- with_terms("x + z + a")
  add(
    kind = "quasi", formula = paste(case[[1]], "~ x + z + a"), family = case[[2]], weights = case[[3]],
    se = values(coef(summary(fit))[, 2]), p = values(coef(summary(fit))[, 4]), scale = summary(fit)$dispersion,
    type_1 = values(anova(fit, test = "F")$`Pr(>F)`[-1]), type_2 = values(Anova(fit, test = "F")$`Pr(>F)`[1:3]),
    nested = values(anova(with_terms("1"), with_terms("x"), fit, test = "F")$`Pr(>F)`[-1]),
    overall = anova(with_terms("1"), fit, test = "F")$`Pr(>F)`[2],
    score = add1(with_terms("x + a"), "z", test = "Rao")$`Pr(>Chi)`[2],
    mean_se = values(predict(fit, new, type = "response", se.fit = TRUE)$se.fit)
  )
}

for (formula in c("y ~ x + treated + a", "y ~ 1", "y ~ 0 + x + z", "y ~ x + factor(year)", "y ~ x + z + factor(firm)")) {
  for (weights in list(NULL, "z")) {
    fit <- fitted_by(lm_robust, formula, weights, clusters = panel$firm)
    add(kind = "CR2", formula = formula, weights = weights, se = values(fit$std.error), df = values(fit$df), p = values(fit$p.value))
  }
}

# A GLM's CR2 is that of its last least-squares step, with the weights multiplied in.
for (case in list(list("visits", "poisson", NULL), list("share", "binomial", "w"))) {
  formula <- paste(case[[1]], "~ x + treated + a")
  glm_fit <- converged(formula, case[[3]], family = case[[2]])
  root <- sqrt(glm_fit$weights)
  fit <- lm_robust(I(root * (glm_fit$linear.predictors + glm_fit$residuals)) ~ 0 + I(root * model.matrix(glm_fit)), clusters = panel$firm)
  add(kind = "CR2", formula = formula, family = case[[2]], weights = case[[3]], se = values(fit$std.error), df = values(fit$df), p = values(fit$p.value))
}

for (case in list(
  list("output ~ input", "gaussian", NULL), list("output ~ 1", "gaussian", NULL), list("output ~ 0 + input + x", "gaussian", NULL),
  list("output ~ input + z + a", "gaussian", "w"), list("visits ~ input + x", "poisson", NULL)
)) {
  fit <- if (case[[2]] == "gaussian") fitted_by(lm, case[[1]], case[[3]]) else converged(case[[1]], NULL, family = case[[2]])
  se <- function(...) values(sqrt(diag(NeweyWest(fit, ...))))
  add(
    kind = "HAC", formula = case[[1]], family = case[[2]], weights = case[[3]], lags = floor(bwNeweyWest(fit)),
    se = se(), given_lags = se(lag = 2), not_prewhitened = se(prewhite = FALSE)
  )
}

store(items, "defaults", 12)
