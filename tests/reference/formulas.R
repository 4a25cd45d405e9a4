# Random formulas with their terms and model matrices, and R's functions of factors and splines.
source("common.R")
library(splines)
set.seed(11)

n <- 150
d <- data.frame(
  y = round(rnorm(n), 2), x = round(runif(n, 1, 3), 2), z = round(rnorm(n), 2),
  w = round(runif(n, 1, 2), 2), a = sample(c("p", "q"), n, TRUE),
  b = sample(c("r", "s", "t"), n, TRUE), k = sample(c(2, 5, 9), n, TRUE)
)
d$w[c(3, 40, 41)] <- NA
d$z[7] <- NA

variables <- c("x", "z", "w", "a", "b", "factor(k)", "log(x)", "I(z^2)", "poly(x, 2)")
expression <- function(depth) {
  if (depth == 0 || runif(1) < 0.1) {
    return(paste0(if (runif(1) < 0.02) "-", sample(variables, 1, prob = c(3, 2, 2, 4, 4, 2, 1, 1, 1))))
  }
  operator <- sample(c(" + ", " - ", ":", " * ", " / ", " %in% ", "^"), 1, prob = c(6, 2, 3, 3, 2, 3, 1.5))
  if (operator == "^") {
    return(sprintf("(%s + %s + %s)^%d", expression(depth - 1), expression(0), expression(0), sample(2:3, 1)))
  }
  text <- paste0(expression(depth - 1), operator, expression(depth - 1))
  if (runif(1) < 0.35) paste0("(", text, ")") else text
}

# With an intercept, and beside each term those that lack one of its factors, the coding is standard.
has_margins <- function(model, frame) {
  sets <- lapply(strsplit(labels(model), ":"), sort)
  attr(model, "intercept") == 1 && all(vapply(sets, function(set) {
    all(vapply(set[!vapply(frame[set], is.numeric, TRUE)], function(name) {
      rest <- setdiff(set, name)
      !length(rest) || any(vapply(sets, identical, TRUE, rest))
    }, TRUE))
  }, TRUE))
}

cases <- list()
while (length(cases) < 400) {
  start <- sample(c("", "0 + ", "-1 + ", "1 + ", ". + "), 1, prob = c(14, 1, 1, 1, 1))
  end <- sample(c("", " - 1", " + 0", " + 1", " - 0"), 1, prob = c(16, 1, 1, 1, 1))
  text <- paste0("y ~ ", start, expression(sample(c(1, 2, 2, 2, 3), 1)), end)
  # R warns of a variable that is first named after the dot.
  model <- suppressWarnings(terms(as.formula(text), data = d))
  if (!length(labels(model)) || !is.null(cases[[text]])) next
  frame <- model.frame(model, d)
  X <- model.matrix(model, frame)
  if (ncol(X) > 60) next
  # One number stands for each column, and the residual sum of squares for their span.
  cases[[text]] <- list(
    formula = text, terms = values(labels(model)), intercept = attr(model, "intercept") == 1,
    nobs = nrow(X), rank = qr(X)$rank, rss = sum(lm.fit(X, frame$y)$residuals^2),
    sums = if (has_margins(model, frame)) values(crossprod(X, cos(seq_len(nrow(X)))))
  )
}
store(c(list(d), cases), "formulas", digits = 11)

e <- data.frame(
  y = round(rnorm(40), 2), x = c(0, 2.5, 5, 10, round(runif(36, 0, 10), 1)),
  k = rep(c(0, 1, 2, 9), 10), g = sample(c("u", "v", "w"), 40, TRUE),
  o = factor(sample(c("lo", "mid", "top"), 40, TRUE), c("lo", "mid", "hi", "top")),
  low = c(rep(0, 17), 1:23), high = c(1:23, rep(30, 17)), both = c(rep(0, 14), 1:12, rep(20, 14)),
  middle = c(1:8, rep(10, 24), 12:19), mostly = c(rep(0, 30), 1:10)
)
e$text <- as.character(e$x)
terms <- c(
  "as.numeric(o)", "as.integer(o)", "as.integer(x - 5)", "as.numeric(factor(o))",
  "as.numeric(factor(g))", "as.numeric(factor(k))", "as.numeric(text)", "as.numeric(x > 3)",
  "as.numeric(factor(g, levels = c('w', 'z', 'u', 'v')))", "as.numeric(relevel(factor(g), 'v'))",
  "poly(as.numeric(o), 2)", "as.numeric(cut(x, 3))",
  "relevel(o, 'mid')", "relevel(factor(g), ref = 'w')", "relevel(factor(k), ref = '2')",
  "relevel(factor(k), ref = 2)", "C(relevel(factor(g), 'w'), contr.sum)",
  "C(factor(g, levels = c('w', 'u', 'v')), contr.helmert)", "relevel(cut(x, 3), 2)",
  "cut(x, 4)", "cut(x * 1000, 3)", "cut(x * 1000, 3, dig.lab = 5)", "cut(x, c(0, 2.5, 5, 10))",
  "cut(x, c(10, 0, 5), right = FALSE)", "cut(x, c(0, 5, 10), include.lowest = TRUE)",
  "cut(x, c(0, 5, 10), include.lowest = TRUE, right = FALSE)", "cut(x, c(-Inf, 5, Inf))",
  "cut(x, 3, labels = c('small', 'fair', 'big'))", "cut(x, 3, labels = FALSE)",
  "cut(x, quantile(x, c(0, 0.3, 0.7, 1)), include.lowest = TRUE)", "cut(x + 1000, 3)",
  "C(factor(g), contr.poly(3))", "C(factor(k), contr.poly(4, scores = c(0, 1, 2, 9)))",
  "C(factor(g), contr.treatment(3))", "C(factor(k), contr.treatment(4, base = 2))",
  "C(factor(k), contr.treatment(4, 3))", "C(factor(g), contr.SAS(3))",
  "C(factor(g), contr.sum(3))", "C(factor(k), contr.helmert(n = 4))",
  "ns(low, 4)", "ns(high, 4)", "ns(both, 5)", "ns(low, 8)", "ns(middle, 7)", "ns(mostly, 6)",
  "bs(low, 6)", "bs(high, 6)", "bs(both, 6)", "bs(middle, 9)", "bs(low, 4, degree = 1)",
  "bs(mostly, 4)", "bs(mostly, 5)"
)
options(warn = 0)  # R warns when it moves a knot
store(c(list(e), lapply(terms, function(term) {
  model <- suppressWarnings(lm(as.formula(paste("y ~", term)), e))
  X <- model.matrix(model)
  list(
    term = term, nobs = nrow(X), levels = if (length(model$xlevels)) values(model$xlevels[[1]]),
    sums = values(crossprod(X, cos(seq_len(nrow(X))))), rss = deviance(model)
  )
})), "terms", digits = 13)
