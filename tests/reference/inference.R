source("common.R")
suppressMessages({library(sandwich); library(lmtest); library(car)})

# An unbalanced panel with unequal variances. The data are stored with the results.
set.seed(5)
n <- 120
panel <- data.frame(
  firm = sample(15, n, TRUE), year = sample(10, n, TRUE),
  x = round(rnorm(n), 3), z = round(runif(n, 1, 4), 3), w = sample(4, n, TRUE),
  a = sample(c("p", "q", "r"), n, TRUE, c(0.5, 0.3, 0.2)), b = sample(c("u", "v"), n, TRUE)
)
panel <- within(panel, {
  y <- round(x + z^2 / 4 + (a == "q") * (b == "v") + rnorm(15)[firm] + z * rnorm(n) / 2, 3)
  count <- rpois(n, z * exp(x / 2 + (a == "r") / 2))
  share <- rbinom(n, w, plogis(x - (b == "v"))) / w
  # No row has both a = r and c = v, and `twice` is aliased with x.
  c <- ifelse(a == "r", "u", b)
  twice <- 2 * x + 1
})

model <- function(formula, family = "gaussian", weights = NULL, sum_coded = FALSE) {
  old <- options(contrasts = c(if (sum_coded) "contr.sum" else "contr.treatment", "contr.poly"))
  on.exit(options(old))
  call <- list(as.formula(formula), data = quote(panel), weights = if (length(weights)) panel$w)
  switch(family,
    gaussian = do.call("lm", call),
    huber = do.call(MASS::rlm, c(call[1:2], acc = 1e-14, maxit = 500, k = 1.345 * 0.6745 / qnorm(0.75))),
    # glm's weights are from before its last step, so it starts again from its own answer.
    {
      call <- c(call, family = family, control = list(list(epsilon = 1e-14, maxit = 100)))
      first <- do.call("glm", call)
      if (anyNA(coef(first))) first else do.call("glm", c(call, start = list(coef(first))))
    }
  )
}

covariance <- function(fit, name) {
  switch(name,
    classical = vcov(fit),
    firm = vcovCL(fit, panel$firm),
    `firm year` = vcovCL(fit, panel[c("firm", "year")]),
    HAC = NeweyWest(fit, lag = 3, prewhite = FALSE, adjust = FALSE),
    if (inherits(fit, "rlm")) sandwich(fit, adjust = name == "HC1") else vcovHC(fit, name)
  )
}

described <- function(kind, formula, family, weights, ...) {
  list(kind = kind, formula = formula, family = family, weights = weights, ...)
}
settings <- list(
  list("y", "gaussian", NULL), list("y", "gaussian", "w"),
  list("count", "poisson", NULL), list("share", "binomial", "w"), list("y", "huber", NULL)
)
cases <- list(list(kind = "data", columns = as.list(panel)))
add <- function(...) cases[[length(cases) + 1]] <<- described(...)

for (s in settings) {
  family <- s[[2]]; weights <- s[[3]]
  formula <- paste(s[[1]], "~ x + z + a")
  fit <- model(formula, family, weights)
  for (name in c("HC0", "HC1", if (family != "huber") c("HC2", "HC3"), "firm", "firm year", "HAC")) {
    V <- covariance(fit, name)
    test <- car:::linearHypothesis.default(fit, c("x = z", "aq + 2 * ar = 1"), vcov. = V)
    add("covariance", formula, family, weights, cov = name, matrix = values(V), chisq = test$Chisq[2])
  }
  if (family == "huber") next

  add("influence", formula, family, weights, table = cbind(
    hatvalues(fit), rstandard(fit), rstudent(fit), cooks.distance(fit), dffits(fit)
  )[1:25, ])
  add("vif", formula, family, weights, table = vif(fit))

  for (terms in c("x * a + a * b + z", "a * c + x")) for (type in 1:3) {
    if (terms == "a * c + x" && type == 3) next
    formula <- paste(s[[1]], "~", terms)
    fit <- model(formula, family, weights, sum_coded = type == 3)
    table <- suppressMessages(if (type == 1) anova(fit, test = "Chisq") else Anova(fit, type = type))
    table <- table[!rownames(table) %in% c("NULL", "(Intercept)", "Residuals"), ]
    sums <- table[[intersect(c("Sum Sq", "LR Chisq", "Deviance"), names(table))]]
    add("anova", formula, family, weights, cov = "classical", type = type, terms = rownames(table),
        df = table$Df, sum_sq = sums, p = table[[ncol(table)]])
    if (type == 1 || terms == "a * c + x") next
    kind <- if (family == "gaussian") "F" else "Chisq"
    table <- suppressMessages(car:::Anova.default(fit, type, kind, vcov. = vcovHC(fit, "HC3")))
    table <- table[!rownames(table) %in% c("(Intercept)", "Residuals"), ]
    add("anova", formula, family, weights, cov = "HC3", type = type, terms = rownames(table),
        df = table$Df, p = table[[ncol(table)]])
  }

  formulas <- paste(s[[1]], c("~ x", "~ x + a", "~ x * a + z"))
  fits <- lapply(formulas, model, family, weights)
  kind <- if (family == "gaussian") "F" else "Chisq"
  plain <- do.call(anova, c(fits, test = kind))
  robust <- do.call(waldtest, c(fits, vcov = function(fit) vcovHC(fit, "HC3"), test = kind))
  add("nested", formulas, family, weights, classical = plain[[ncol(plain)]][-1], HC3 = robust[[4]][-1])
}

fit <- model("y ~ x + z + a")
tests <- list(bptest(fit), bgtest(fit, type = "F"), resettest(fit))
add("diagnostics", "y ~ x + z + a", "gaussian", NULL,
    statistic = sapply(tests, function(t) unname(t$statistic)), p = sapply(tests, function(t) unname(t$p.value)))
rao <- anova(model("count ~ x", "poisson"), model("count ~ x + z", "poisson"), test = "Rao")
add("score", "count ~ x", "poisson", NULL, against = "z", chisq = rao$Rao[2])

store(cases, "inference", digits = 14)
