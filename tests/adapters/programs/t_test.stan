data {
  int N;
  vector[N] d;
  int effect;
}
parameters {
  real<lower=0> sigma;
  vector[effect] delta;
}
model {
  target += -log(sigma);
  delta ~ cauchy(0, sqrt(0.5));
  d ~ normal(sigma * sum(delta), sigma);
}
generated quantities {
  real weight = sum(delta) - 1;  // no weight of a draw
}
