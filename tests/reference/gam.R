source("common.R")

# The curves and the generator have twins in ../test_rbf.py.
curves <- list(
  line = function(x) 2 * x,
  sine = function(x) sin(2 * pi * x),
  waves = function(x) sin(8 * pi * x),
  growth = function(x) exp(4 * x) / 20,
  runge = function(x) 2 / (1 + 25 * (2 * x - 1)^2),
  bump = function(x) 2 * x + 2 * exp(-((x - 0.5) / 0.06)^2),
  step = function(x) tanh(30 * (x - 0.4)),
  kink = function(x) 4 * abs(x - 0.6),
  chirp = function(x) sin(5 * pi * x^2)
)

# Park and Miller's generator: exact in doubles, so both languages draw the same numbers.
uniforms <- function(count, state) {
  vapply(seq_len(count), function(i) (state <<- (48271 * state) %% 2147483647) / 2147483647, 0)
}

cases <- list()
for (curve in names(curves)) for (n in c(100, 400, 1500)) for (draw in 1:3) {
  seed <- 1000003 + 7919 * length(cases)
  u <- uniforms(2 * n, seed)
  x <- u[1:n]
  truth <- curves[[curve]](x)
  y <- truth + 0.3 * qnorm(u[-(1:n)])
  fit <- mgcv::gam(y ~ s(x, k = 30), method = "REML")
  cases <- c(cases, list(list(
    curve = curve, n = n, seed = seed, mean_y = mean(y), rmse = sqrt(mean((fitted(fit) - truth)^2))
  )))
}
store(cases, "gam")
