data {
  int N;
  int J;
  array[N] int group;
  vector[N] x;
  vector[N] y;
}
parameters {
  vector[2] beta;
  vector<lower=0>[2] sd;
  cholesky_factor_corr[2] L;
  matrix[2, J] z;
}
model {
  matrix[2, J] u = diag_pre_multiply(sd, L) * z;
  beta ~ std_normal();
  sd ~ exponential(1);
  L ~ lkj_corr_cholesky(2);
  to_vector(z) ~ std_normal();
  y ~ normal(beta[1] + u[1, group]' + (beta[2] + u[2, group]') .* x, 0.7);
}
