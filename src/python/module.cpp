#include "python/bindings.h"

NB_MODULE(_native, module) {
  module.doc() = "The compiled core of Despina.";
}
