# Absorbed factors on Grunfeld's firms, whole and with firms that enter and leave: fixest.
source("common.R")
library(fixest)
setFixest_notes(FALSE)

d <- dataset("grunfeld")
place <- match(d$firm, unique(d$firm))
d$sector <- place %% 3
d$projects <- round(d$invest / 10)
d$grew <- as.numeric(d$invest > ave(d$invest, d$firm, FUN = function(v) c(Inf, head(v, -1))))
# The last firm has one row, and the first year two.
panels <- list(balanced = d, unbalanced = d[d$year >= 1934 + place - (place == 2) & d$year <= ifelse(place == 11, 1945, 1957 - place), ])

case <- function(panel, family, formula, weights = NULL) {
  data <- panels[[panel]]
  w <- if (!is.null(weights)) data[[weights]]
  f <- as.formula(formula)
  model <- switch(family,
    gaussian = feols(f, data, weights = w, fixef.tol = 1e-11),
    negbin = fenegbin(f, data, fixef.tol = 1e-11, deriv.tol = 1e-10),
    feglm(f, data, family, weights = w, fixef.tol = 1e-11, glm.tol = 3e-13, glm.iter = 100)
  )
  slopes <- setdiff(names(coef(model)), ".theta")
  errors <- function(vcov, ...) values(se(model, vcov = vcov, ...)[slopes])
  found <- list(panel = panel, family = family, formula = formula, weights = weights, nobs = nobs(model), params = values(coef(model)[slopes]))
  if (family == "negbin") return(c(found, list(theta = unname(model$theta), llf = c(logLik(model)))))
  c(found, list(
    classical = errors("iid", ssc = ssc(K.adj = family == "gaussian")), HC1 = errors("hetero"),
    by_firm = errors(~firm), by_sector = errors(~sector),
    rsquared = if (family == "gaussian") values(r2(model, c("r2", "ar2", "wr2")))
  ))
}

cases <- list()
for (panel in names(panels)) {
  cases <- c(cases, list(
    case(panel, "gaussian", "invest ~ value + capital | firm"),
    case(panel, "gaussian", "invest ~ value + capital | firm + year"),
    case(panel, "gaussian", "log(invest) ~ log(value) | firm + year", "capital"),
    case(panel, "poisson", "invest ~ log(value) + log(capital) | firm + year"),
    case(panel, "binomial", "grew ~ log(value) | firm + year"),
    case(panel, "negbin", "projects ~ log(value) | sector + year")
  ))
}
store(cases, "panels", 12)
