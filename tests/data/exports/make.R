# Writes survey.RData, as R and haven save it.
answers <- tibble::tibble(
  text = c("caf\u00e9 one", "two", "three", NA),
  ordered = factor(c("low", "high", "mid", NA), c("low", "mid", "high"), ordered = TRUE),
  labelled = haven::labelled_spss(c(2, 1, 9, 1), c(Low = 1, High = 2, Refused = 9), na_values = 9),
  kind = factor(c("x", "y", "x", NA)),
  day = as.Date("2024-03-01") + 0:3,
  nested = list(1, 2:3, "a", NULL)
)
other <- data.frame(a = 1:2)
save(answers, other, file = "survey.RData")
