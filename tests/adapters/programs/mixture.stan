data {
  int N;
  int K;
  vector[N] y;
  array[K] int counts;
}
parameters {
  simplex[K] shares;
  vector[N > 0 ? K : 0] means;
}
model {
  shares ~ dirichlet(rep_vector(2, K));
  means ~ normal(0, 10);
  counts ~ multinomial(shares);
  for (n in 1 : N) target += log_sum_exp(log(shares) - 0.5 * square(y[n] - means) - 0.5 * log(2 * pi()));
}
