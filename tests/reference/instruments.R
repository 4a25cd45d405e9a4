# Two-stage least squares, from ivreg, estimatr and fixest. Writes instruments.json.
source("common.R")
library(ivreg)
library(sandwich)
library(fixest)

aer <- function(name) get(data(list = name, package = "AER"))
grunfeld <- dataset("grunfeld")
before <- function(x, k) ave(x, grunfeld$firm, FUN = function(v) c(rep(NA, k), head(v, -k)))
grunfeld <- transform(grunfeld, v1 = before(value, 1), v2 = before(value, 2))
sets <- list(
  penguins = dataset("penguins"),
  grunfeld = grunfeld,
  CigarettesSW = aer("CigarettesSW"),
  PSID1976 = subset(aer("PSID1976"), wage > 0),
  CollegeDistance = aer("CollegeDistance"),
  Fatalities = aer("Fatalities")
)

# Each model: the data, the response, the exogenous terms, the instrumented ones, the instruments,
# and then any of weights, clusters and absorbed factors.
model <- function(data, y, w, x, z, ...) list(data = data, y = y, w = w, x = x, z = z, ...)
models <- list(
  model("penguins", "body_mass_g", "sex + species", "flipper_length_mm", "bill_length_mm"),
  model("penguins", "body_mass_g", "sex", "flipper_length_mm + bill_depth_mm",
        "bill_length_mm + island", weights = "year"),
  model("penguins", "body_mass_g", "sex", "species", "island + poly(bill_depth_mm, 2)"),
  model("penguins", "bill_length_mm", "sex + species", "bill_depth_mm", "island + year"),
  model("grunfeld", "invest", "capital", "value", "v1 + v2", cluster = "firm"),
  model("grunfeld", "invest", "capital", "value", "v1 + v2", cluster = "firm",
        absorbed = "firm + year"),
  model("grunfeld", "invest", "1", "value", "v1", cluster = "firm", absorbed = "firm",
        weights = "capital"),
  model("CigarettesSW", "log(packs)", "log(income / population / cpi)", "log(price / cpi)",
        "I((taxs - tax) / cpi) + I(tax / cpi)", cluster = "state"),
  model("CigarettesSW", "log(packs)", "log(income / population / cpi)", "log(price / cpi)",
        "I((taxs - tax) / cpi) + I(tax / cpi)", cluster = "state", absorbed = "state + year"),
  model("PSID1976", "log(wage)", "experience + I(experience^2)", "education",
        "meducation + feducation"),
  model("CollegeDistance", "wage", "urban + gender + ethnicity + unemp", "education", "distance"),
  model("Fatalities", "I(10000 * fatal / pop)", "unemp", "spirits", "beertax + drinkage",
        cluster = "state", absorbed = "state + year", weights = "pop")
)

results <- function(m) {
  d <- sets[[m$data]]
  written <- function(...) as.formula(paste(...))
  used <- all.vars(written(m$y, "~", m$w, "+", m$x, "+", m$z))
  d <- d[complete.cases(d[used]), ]
  d$weight <- if (is.null(m$weights)) 1 else d[[m$weights]]
  dummies <- if (!is.null(m$absorbed)) paste("+", gsub("(\\w+)", "factor(\\1)", m$absorbed))
  full <- written(m$y, "~", m$w, "+", m$x, dummies, "|", m$w, dummies, "+", m$z)
  fit <- ivreg(full, data = d, weights = weight)
  kept <- !grepl(if (is.null(m$absorbed)) "^$" else "factor|Intercept", names(coef(fit)))
  errors <- function(V) unname(sqrt(diag(V))[kept])
  robust <- function(type, ...) {
    estimatr::iv_robust(full, data = d, weights = weight, se_type = type, ...)
  }
  tests <- function(...) unname(summary(fit, ...)$diagnostics)
  found <- list(
    nobs = nobs(fit), df_resid = df.residual(fit), rsquared = summary(fit)$r.squared,
    params = unname(coef(fit)[kept]), classical = errors(vcov(fit)),
    p = unname(coef(summary(fit))[kept, 4]),
    tests = tests(), HC1_tests = tests(vcov. = function(f) vcovHC(f, type = "HC1"))
  )
  for (type in c("HC0", "HC1", "HC2", "HC3")) found[[type]] <- errors(vcov(robust(type)))
  if (is.null(m$weights) && is.null(m$absorbed)) {
    found$HAC <- errors(NeweyWest(fit, lag = 3, prewhite = FALSE))
    exact <- influence(fit, sigma. = TRUE)
    found$influence <- unname(cbind(exact$hatvalues, exact$rstudent, exact$cookd)[1:2, ])
    found$J <- estimatr::iv_robust(full, data = d, se_type = "HC0", diagnostics = TRUE)$
      diagnostic_overid_test[[1]]
  }
  if (!is.null(m$cluster)) {
    d$group <- d[[m$cluster]]
    cr2 <- estimatr::iv_robust(full, data = d, weights = weight, clusters = group)
    found$CR2 <- errors(vcov(cr2))
    found$CR2_df <- unname(cr2$df[kept])
    parts <- paste(c(m$w, m$absorbed, paste(m$x, "~", m$z)), collapse = " | ")
    fe <- feols(written(m$y, "~", parts), d, weights = ~weight, cluster = ~group)
    order <- match(names(coef(fit))[kept], sub("^fit_", "", names(coef(fe))))
    found$CR1 <- unname(se(fe)[if (anyNA(order)) c(seq_along(order)[-1], 1) else order])
  }
  c(m, found)
}

store(lapply(models, results), "instruments", digits = 12)
