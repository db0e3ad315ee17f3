//! The function by which a replica tests a row against a join's keys. They travel with it.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, BooleanArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::utils::take_function_args;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::filter::FilterExec;

use super::Keys;
use super::bloom::{self, Bloom};
use crate::plan::Plan;

static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::any(1, Volatility::Immutable));

#[derive(Debug)]
pub struct MayJoin(pub Keys);

pub fn above(input: Plan, column: usize, keys: &Keys) -> Result<Plan> {
    let (schema, function) = (input.schema(), ScalarUDF::from(MayJoin(keys.clone())));
    let key = Arc::new(Column::new(schema.field(column).name(), column));
    let test = ScalarFunctionExpr::try_new(function.into(), vec![key], &schema, Arc::default())?;
    Ok(Arc::new(FilterExec::try_new(Arc::new(test), input)?))
}

impl MayJoin {
    pub const NAME: &str = "may_join";

    pub fn write(&self, bytes: &mut Vec<u8>) {
        bytes.extend(self.0.bloom().to_bytes());
    }

    pub fn read(bytes: &[u8]) -> ScalarUDF {
        Self(Keys::of(Bloom::from_bytes(bytes))).into()
    }
}

impl ScalarUDFImpl for MayJoin {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn signature(&self) -> &Signature {
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [keys] = take_function_args(Self::NAME, call.args)?;
        let (hashes, bloom) = (bloom::hashes(&keys.into_array(call.number_rows)?)?, self.0.bloom());
        let passes = |row| hashes.is_null(row) || bloom.may_hold(hashes.value(row));
        let passes = BooleanArray::from(BooleanBuffer::collect_bool(hashes.len(), passes));
        Ok(ColumnarValue::Array(Arc::new(passes)))
    }
}

impl PartialEq for MayJoin {
    fn eq(&self, other: &Self) -> bool {
        self.0.identity() == other.0.identity()
    }
}

impl Eq for MayJoin {}

impl Hash for MayJoin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.identity().hash(state);
    }
}
