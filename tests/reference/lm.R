source("common.R")
library(splines)

# mgcv's centred cubic spline with df columns, as a function that applies to new rows too.
mgcv_basis <- function(x, kind, df) {
  k <- df + if (kind == "cc") 2 else 1
  knots <- list(x = quantile(unique(x), seq(0, 1, length.out = k), names = FALSE))
  smooth <- mgcv::smoothCon(mgcv::s(x, bs = kind, k = k), data.frame(x), knots, absorb.cons = TRUE)
  function(x) mgcv::PredictMat(smooth[[1]], data.frame(x))
}
cr5 <- mgcv_basis(dataset("sine")$x, "cr", 5)
cc4 <- mgcv_basis(dataset("sine")$x, "cc", 4)

# `r` is R's spelling of the formula. Where only the span of a basis is defined, not its columns,
# `coefficients = FALSE` leaves the estimates out.
case <- function(name, formula, r = formula, weights = NULL, coefficients = TRUE) {
  data <- dataset(name)
  data[] <- lapply(data, function(column) if (is.character(column)) factor(column) else column)
  w <- if (!is.null(weights)) data[[weights]]
  fit <- do.call(lm, list(as.formula(r), data, weights = w))
  s <- summary(fit)
  rows <- round(nrow(data) * c(0.2, 0.55, 0.9))
  interval <- function(kind) {
    # predict.lm says that it dropped the contrasts of C(), but applies the fitted ones.
    suppressWarnings(predict(fit, data[rows, ], interval = kind, se.fit = TRUE,
                             weights = if (is.null(w)) 1 else w[rows]))
  }
  mean <- interval("confidence")
  list(
    data = name, formula = formula, weights = weights,
    coefficients = if (coefficients) unname(cbind(coef(s), confint(fit))),
    nobs = nobs(fit), df_resid = fit$df.residual, sigma = s$sigma,
    rsquared = s$r.squared, rsquared_adj = s$adj.r.squared, fvalue = s$fstatistic[[1]],
    llf = c(logLik(fit)), aic = AIC(fit), bic = BIC(fit),
    rows = rows - 1, se = values(mean$se.fit),
    mean = unname(mean$fit), prediction = unname(interval("prediction")$fit)
  )
}

store(list(
  case("penguins", "body_mass_g ~ flipper_length_mm * species + sex"),
  case("penguins", "body_mass_g ~ species * sex"),
  case("penguins", "body_mass_g ~ species / flipper_length_mm"),
  case("penguins", "body_mass_g ~ species / sex"),
  case("penguins", "body_mass_g ~ (bill_length_mm + bill_depth_mm + sex)^2"),
  case("penguins", "body_mass_g ~ ."),
  case("penguins", "body_mass_g ~ species + bill_depth_mm - 1"),
  case("penguins", "body_mass_g ~ factor(year) + island"),
  case("penguins", 'body_mass_g ~ C(species, ref="Gentoo") + sex',
       'body_mass_g ~ relevel(species, "Gentoo") + sex'),
  case("penguins", "body_mass_g ~ C(species, contr.sum) * bill_depth_mm"),
  case("penguins", "body_mass_g ~ C(island, contr.helmert) + sex"),
  case("penguins", "body_mass_g ~ C(year, contr.poly) + species",
       "body_mass_g ~ ordered(year) + species"),
  case("penguins", "body_mass_g ~ scale(bill_length_mm) + sex"),
  case("penguins", "body_mass_g ~ center(bill_length_mm) * sex",
       "body_mass_g ~ scale(bill_length_mm, scale = FALSE) * sex"),
  case("penguins", "log(body_mass_g) ~ I(bill_length_mm / bill_depth_mm) + species"),
  case("penguins", "body_mass_g ~ I(flipper_length_mm > 200) + sex"),
  case("penguins", "body_mass_g ~ flipper_length_mm + species", weights = "bill_depth_mm"),
  case("penguins", "body_mass_g ~ bs(bill_length_mm, df=5) + sex"),
  case("penguins", "body_mass_g ~ ns(flipper_length_mm, df=4) + sex", coefficients = FALSE),
  case("longley", "employed ~ ."),
  case("longley", "employed ~ . - gnp - population"),
  case("stackloss", "stackloss ~ airflow * watertemp + I(acidconc^2)"),
  case("stackloss", "stackloss ~ watertemp + offset(0.7 * airflow)"),
  case("stackloss", "stackloss ~ 1"),
  case("engel", "foodexp ~ income - 1"),
  case("engel", "foodexp ~ 0 + income + sqrt(income)", weights = "income"),
  case("engel", "foodexp / income ~ log(income, 10)"),
  case("engel", "sqrt(foodexp) ~ poly(income, 3)"),
  case("grunfeld", "invest ~ value + capital + firm"),
  case("grunfeld", "log(invest) ~ poly(year, 2) + offset(log(value))", weights = "capital"),
  case("sine", "y ~ poly(x, 9)"),
  case("sine", "y ~ poly(x, 5, raw=TRUE)"),
  case("sine", "y ~ sin(6.283 * x) + cos(6.283 * x)"),
  case("sine", "y ~ bs(x, knots=[0.3, 0.6], degree=2)", "y ~ bs(x, knots=c(0.3, 0.6), degree=2)"),
  case("sine", "y ~ ns(x, df=5)", coefficients = FALSE),
  case("sine", "y ~ cr(x, df=5)", "y ~ cr5(x)", coefficients = FALSE),
  case("sine", "y ~ cc(x, df=4)", "y ~ cc4(x)", coefficients = FALSE)
), "lm")
