source("common.R")
suppressMessages({library(emmeans); library(car); library(MASS); library(lmerTest)})
emm_options(lmer.df = "satterthwaite", msg.interaction = FALSE, msg.nesting = FALSE)

birds <- na.omit(dataset("penguins"))
birds$male <- as.numeric(birds$sex == "male")
birds$colony <- paste(birds$species, birds$island)
birds$count <- birds$flipper_length_mm - 170
exact <- glm.control(1e-14, 100)

# The estimate, se, df and bounds of each row, and then its p-value if it has one.
numbers <- function(table) {
  table <- as.data.frame(table)
  se <- match("SE", names(table))
  unname(as.matrix(table[c(se + -1:3, grep("p.value", names(table)))]))
}

# `formula` and `options` are statreg's. emmeans lists pairs in another order, with the other sign.
means <- function(formula, model, factor, by = NULL, at = list(), options = list(), ...) {
  grid <- emmeans(model, factor, by = by, at = at, ...)
  tests <- function(method, adjust, ...) {
    numbers(summary(contrast(grid, method, adjust = adjust), infer = TRUE, ...))
  }
  list(
    formula = formula, factor = factor, by = by, at = at, options = options,
    means = numbers(summary(grid, type = if (inherits(model, "glm")) "response" else "link")),
    tukey = tests("pairwise", "tukey"), holm = tests("pairwise", "holm"),
    none = tests("pairwise", "none")
  )
}
linear <- function(formula, ...) {
  model <- do.call("lm", list(as.formula(gsub("C\\(", "factor(", formula)), quote(birds)))
  means(formula, model, ...)
}

counts <- "count ~ species + sex + offset(log(bill_length_mm))"
mixed <- "body_mass_g ~ species + sex + (1 | colony:year)"
robust <- lm(body_mass_g ~ species * sex, birds)
cases <- list(
  linear("body_mass_g ~ species * sex + bill_depth_mm", "species", "sex"),
  linear("log(body_mass_g) ~ C(year) * male + log(bill_depth_mm) + poly(bill_length_mm, 2)", "year"),
  linear("body_mass_g ~ species * bill_depth_mm", "species", "bill_depth_mm",
         list(bill_depth_mm = c(15, 18))),
  linear("body_mass_g ~ species * bill_depth_mm + C(year)", "species",
         at = list(bill_depth_mm = c(15, 18), year = c(2007, 2009))),
  linear("body_mass_g ~ species * island", "species", "island"),
  linear("body_mass_g ~ species + colony + sex", "species"),
  linear("body_mass_g ~ species / island", "species"),
  means("body_mass_g ~ species * sex", robust, "species", options = list(cov = "HC3"),
        vcov. = sandwich::vcovHC(robust, "HC3")),
  means("male ~ species + body_mass_g",
        glm(male ~ species + body_mass_g, binomial, birds, control = exact), "species",
        options = list(family = "binomial")),
  means(counts, glm(as.formula(counts), poisson, birds, control = exact), "species",
        options = list(family = "poisson", cov = "classical")),
  means("body_mass_g ~ species * sex",
        glm(body_mass_g ~ species * sex, Gamma("log"), birds, control = exact), "species",
        options = list(family = "gamma")),
  means("body_mass_g ~ C(year) + sex | colony",
        lm(body_mass_g ~ factor(year) + sex + colony, birds), "year"),
  means(mixed, lmer(bill_depth_mm ~ species + sex + (1 | colony:year), birds), "species")
)
cases[[13]]$formula <- sub("body_mass_g", "bill_depth_mm", mixed)

# Dunnett's p-values, to more digits than emmeans asks of mvtnorm.
dunnett <- function(formula, factor) {
  found <- contrast(emmeans(lm(as.formula(formula), birds), factor), "trt.vs.ctrl")
  table <- summary(found, adjust = "none")
  set.seed(1)
  p <- sapply(abs(table$t.ratio), function(t) {
    1 - mvtnorm::pmvt(rep(-t, nrow(table)), rep(t, nrow(table)), df = table$df[1],
                      corr = cov2cor(vcov(found)), abseps = 1e-6, maxpts = 1e7)
  })
  list(formula = formula, factor = factor, p = p)
}

curve <- lm(foodexp ~ income + I(income^2), dataset("engel"))
delta <- function(text, in_r) {
  found <- deltaMethod(curve, in_r, parameterNames = c("a", "b", "c"))
  list(text = text, estimate = found$Estimate, se = found$SE)
}

dose <- function(link) {
  model <- glm(male ~ body_mass_g, binomial(link), birds, control = exact)
  found <- dose.p(glm(male ~ body_mass_g, binomial(link), birds, start = coef(model)), p = 1:3 / 4)
  list(link = link, estimate = values(found), se = values(attr(found, "SE")))
}

# Other contrasts than pairs, of five colonies within each sex; and of three uneven values.
colonies <- emmeans(lm(bill_depth_mm ~ colony * sex + body_mass_g, birds), "colony", by = "sex")
depths <- emmeans(lm(body_mass_g ~ poly(bill_depth_mm, 3), birds), "bill_depth_mm",
                  at = list(bill_depth_mm = c(14, 15, 19)))
kind <- function(grid, ...) numbers(summary(contrast(grid, ...), infer = TRUE))
own <- list(a = c(1, 1, 1, -3, 0) / 3, b = c(0, 1, -1, 0, 0))
set.seed(1)
kinds <- list(
  poly = kind(colonies, "poly"), consecutive = kind(colonies, "consec"),
  fdr = kind(colonies, "consec", adjust = "fdr"), own = kind(colonies, own),
  uneven = kind(depths, as.data.frame(contr.poly(3, c(14, 15, 19))))
)

store(cases, "means", 10)
store(list(
  list(dunnett = list(dunnett("body_mass_g ~ colony", "colony"),
                      dunnett("bill_depth_mm ~ colony + sex + body_mass_g + count", "colony"))),
  list(delta = list(delta("-income / (2 * I(income^2))", "-b / (2 * c)"),
                    delta("exp(income) - 1", "exp(b) - 1"),
                    delta("log(Intercept) * sqrt(income)", "log(a) * sqrt(b)"),
                    delta("Intercept ^ income + pnorm(income)", "a^b + pnorm(b)"),
                    delta("Intercept + 1000 * income", "a + 1000 * b"))),
  list(dose = lapply(c("logit", "probit", "cloglog"), dose)),
  list(kinds = kinds)
), "answers", 10)
