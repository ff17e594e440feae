// The library is made of the layers' archives. This checks that its public header compiles.
#include "models/netlap.h"
