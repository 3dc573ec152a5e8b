// Every factor is a normalised density of its own variable, but for the half that is rejected.
data {
  real least;
}
parameters {
  real<lower=least> top;
  real<lower=least, upper=top> below;
  sum_to_zero_vector[4] effects;
  array[2] simplex[3] rows;
  cholesky_factor_corr[3] L;
  cov_matrix[2] S;
  real half;
}
model {
  if (half < 0) reject("negative");
  half ~ std_normal();
  top - least ~ gamma(4, 1);
  below ~ uniform(least, top);
  target += -0.5 * dot_self(effects) - 1.5 * log(2 * pi());
  rows[1] ~ dirichlet([2, 3, 9]');
  rows[2] ~ dirichlet([8, 2, 2]');
  L ~ lkj_corr_cholesky(3);
  S ~ wishart(8, identity_matrix(2));
}
