data {
  int J;
  vector[J] effect;
  vector[J] error;
  int centred;
  int prior_only;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[J] z;
}
model {
  mu ~ normal(0, 5);
  tau ~ cauchy(0, 5);
  z ~ normal(centred ? mu : 0, centred ? tau : 1);
  if (!prior_only) effect ~ normal(centred ? z : mu + tau * z, error);
}
