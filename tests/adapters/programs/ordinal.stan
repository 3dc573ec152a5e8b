data {
  int N;
  vector[N] x;
  array[N] int y;
  int prior_only;
}
parameters {
  real slope;
  ordered[3] cuts;
}
model {
  slope ~ std_normal();
  cuts ~ normal(0, 2);
  if (!prior_only) y ~ ordered_logistic(slope * x, cuts);
}
