# Rscript peers.R PEER FOLDER N_DRAWS
# Reads FOLDER/gaps.csv. Writes the completed tables, one under another, to FOLDER/filled.csv, and
# the processor seconds to FOLDER/seconds. Exits with status 3 if the peer is not installed.
arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
folder <- arguments[2]
if (!requireNamespace(peer, quietly = TRUE)) quit(status = 3)

peers <- list(
  missForest = function(gaps) list(missForest::missForest(gaps)$ximp),
  # One table for each number of components.
  missMDA = function(gaps) {
    sizes <- Filter(function(size) size < ncol(gaps), c(1, 2, 3, 5, 8, 12))
    lapply(sizes, function(size) missMDA::imputeFAMD(gaps, ncp = size)$completeObs)
  },
  # By default mice leaves a collinear column unfilled, which trees have no need to do.
  mice = function(gaps) {
    chains <- mice::mice(
      gaps, m = as.integer(arguments[3]), method = "cart",
      remove.collinear = FALSE, eps = 0, printFlag = FALSE
    )
    mice::complete(chains, "all")
  }
)

gaps <- read.csv(file.path(folder, "gaps.csv"), stringsAsFactors = TRUE, na.strings = "")
set.seed(0)
spent <- system.time(tables <- peers[[peer]](gaps))
filled <- do.call(rbind, lapply(tables, function(table) table[names(gaps)]))
write.csv(filled, file.path(folder, "filled.csv"), row.names = FALSE)
cat(spent[["user.self"]] + spent[["sys.self"]], file = file.path(folder, "seconds"))
